"""The Query protocol, as botocore's models of the services define it."""

import functools
from datetime import datetime
from typing import Any
from xml.sax.saxutils import escape

import botocore.session  # type: ignore[import]
from botocore.validate import ParamValidator  # type: ignore[import]

from ..web import Json, Refusal, Response

_XML = {"Content-Type": "text/xml"}


def aws_error(code: str, message: str, status: int = 400, service: str = "autoscaling") -> Refusal:
    error = f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"
    wrappers = {"ec2": "<Response><Errors>{}</Errors></Response>", "s3": "{}"}
    body = wrappers.get(service, "<ErrorResponse>{}</ErrorResponse>").format(error)
    return Refusal(Response(status, body.encode(), dict(_XML)))


def invalid(message: str) -> Refusal:
    return aws_error("ValidationError", message)


@functools.cache
def _model(service: str) -> Any:
    return botocore.session.Session().get_service_model(service)


def _field(name: str, shape: Any, ec2: bool) -> str:
    given = str(shape.serialization.get("queryName") or shape.serialization.get("name", name))
    return given[0].upper() + given[1:] if ec2 else given


def _take(form: dict[str, str], key: str, shape: Any, ec2: bool) -> Any:
    """Removes what it reads from the form."""
    if key and not any(name == key or name.startswith(f"{key}.") for name in form):
        return None
    if shape.type_name == "structure":
        members = {
            name: _take(form, f"{key}.{_field(name, member, ec2)}".lstrip("."), member, ec2)
            for name, member in shape.members.items()
        }
        return {name: value for name, value in members.items() if value is not None}
    if shape.type_name == "list":
        form.pop(key, None)  # an empty one
        items: list[Any] = []
        stem = key if ec2 else f"{key}.member"
        while (item := _take(form, f"{stem}.{len(items) + 1}", shape.member, ec2)) is not None:
            items.append(item)
        return items
    text = form.pop(key)
    if shape.type_name == "boolean":
        return {"true": True, "false": False}[text]
    return int(text) if shape.type_name in ("integer", "long") else text


def parse(service: str, form: dict[str, str]) -> Json:
    """Rejects a field that the action lacks, and a request that lacks a field."""
    model, rest = _model(service), dict(form)
    shape = model.operation_model(rest.pop("Action")).input_shape
    if rest.pop("Version", None) != model.api_version:
        raise aws_error("InvalidAction", "Could not find the operation for this version", service=service)
    try:
        fields = _take(rest, "", shape, service == "ec2")
    except (KeyError, ValueError) as error:
        raise aws_error("MalformedInput", repr(error), service=service) from None
    report = ParamValidator().validate(fields, shape)
    if rest or report.has_errors():
        raise aws_error("ValidationError", f"{report.generate_report()} {list(rest)}", service=service)
    return dict(fields)


def _element(name: str, value: Any, shape: Any) -> str:
    name = shape.serialization.get("name", name)
    return f"<{name}>{_content(value, shape)}</{name}>"


def _content(value: Any, shape: Any) -> str:
    if shape.type_name == "structure":
        return "".join(
            _element(name, each, shape.members[name]) for name, each in value.items() if each is not None
        )
    if shape.type_name == "list":
        return "".join(_element("member", each, shape.member) for each in value)
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%dT%H:%M:%S.000Z")
    return str(value).lower() if isinstance(value, bool) else escape(str(value))


def reply(service: str, action: str, result: Json | None) -> Response:
    shape = _model(service).operation_model(action).output_shape
    body = _content(result or {}, shape) if shape else ""
    if service != "ec2":
        body = f"<{action}Result>{body}</{action}Result>" if shape else ""
        body += "<ResponseMetadata><RequestId>lab</RequestId></ResponseMetadata>"
    space = f"http://{service}.amazonaws.com/doc/{_model(service).api_version}/"
    return Response(200, f'<{action}Response xmlns="{space}">{body}</{action}Response>'.encode(), dict(_XML))
