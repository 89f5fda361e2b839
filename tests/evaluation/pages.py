"""Reads an HTML page back, to test what it shows."""

from dataclasses import dataclass, field
from html.parser import HTMLParser


@dataclass
class Element:
    tag: str
    attributes: dict
    children: list = field(default_factory=list)

    @property
    def text(self):
        return "".join(child if isinstance(child, str) else child.text for child in self.children)

    @property
    def classes(self):
        return self.attributes.get("class", "").split()

    def descendants(self):
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.descendants()

    def with_class(self, name):
        return [element for element in self.descendants() if name in element.classes]

    def with_tag(self, tag):
        return [element for element in self.descendants() if element.tag == tag]


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("", {})]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, dict(attributes))
        self.open[-1].children.append(element)
        if tag != "meta":
            self.open.append(element)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def parse(html):
    """The page's root. The page must be well formed and self-contained, and its links must work.

    Only the review page has scripts: its data and its editor.
    """
    parser = _Parser()
    parser.feed(html.encode().decode())
    [root] = parser.open
    elements = list(root.descendants())
    assert not {element.tag for element in elements} & {"link", "iframe"}
    assert len(root.with_tag("script")) == (2 if root.with_class("jr-tools") else 0)
    assert not [name for element in elements for name in element.attributes if name.startswith(("on", "srcset"))]
    sourced = [element for element in elements if element.tag == "img" or "src" in element.attributes]
    assert all(element.attributes.get("src", "").startswith("data:image/") for element in sourced)
    ids = [f"#{element.attributes['id']}" for element in elements if "id" in element.attributes]
    assert len(ids) == len(set(ids))
    assert {element.attributes["href"] for element in elements if "href" in element.attributes} <= set(ids)
    return root
