from django.db import models


class Depot(models.Model):
    code = models.CharField(max_length=8, primary_key=True)
