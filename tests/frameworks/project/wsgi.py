"""With --preload, this makes a call in gunicorn's master, so the workers are forked from a client that is in use."""

from django.core.wsgi import get_wsgi_application

application = get_wsgi_application()

from depots.routing import Route, client  # noqa: E402

client.structured("Warm up with NW4.", Route)
