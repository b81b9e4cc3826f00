"""XML within limits: a TIFF's description, or a file of boxes."""

from xml.etree.ElementTree import Element, ParseError, XMLPullParser

from nextlook.scenes.limits import MAX_DEPTH

TOO_DEEP = f"it is nested beyond the limit of {MAX_DEPTH} levels"

_CHUNK = 1 << 16  # characters


def parse_xml(text: str) -> Element:
    """Its root, without namespaces. Damage raises `ParseError`, and a limit `ValueError`."""
    if "\0" in text:  # expat would take it for UTF-16, in which the next check sees nothing
        raise ParseError("it has a NUL character")
    if "<!ENTITY" in text or "<!ATTLIST" in text:  # either can grow a short text without bound
        raise ValueError("it declares entities or attributes, and none is allowed")
    parser, depth, element = XMLPullParser(["start", "end"]), 0, Element("")  # type: ignore[var-annotated]
    for start in range(0, len(text) + _CHUNK, _CHUNK):
        if start < len(text):
            parser.feed(text[start : start + _CHUNK])
        else:  # expat may hold events back until then
            parser.close()
        for event, element in parser.read_events():  # type: ignore[misc, assignment]
            element.tag = element.tag.rpartition("}")[2]
            if (depth := depth + (1 if event == "start" else -1)) > MAX_DEPTH:
                raise ValueError(TOO_DEEP)
    return element  # the root ends last
