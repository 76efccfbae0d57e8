"""The instances' role: its keys, and the policy that the Terraform module gives it."""

import json
import os
import time
from dataclasses import dataclass
from fnmatch import fnmatchcase
from urllib.parse import unquote

from .. import names
from ..host import REPOSITORY
from ..moto import Moto
from ..signature import Signed
from ..web import Json, Request
from .wire import aws_error

STATEMENTS: dict[str, list[str]] = json.loads((REPOSITORY / "deploy/aws/statements.json").read_text())


@dataclass
class Keys:
    id: str
    secret: str
    token: str
    expires: float
    instance: str


class Role:
    def __init__(self, moto: Moto, group_arn: str, resources: dict[str, list[str]]) -> None:
        self.lifetime = 6 * 3600.0
        self.keys: dict[str, Keys] = {}
        self.policy: list[Json] = [
            {"Action": list(actions), "Resource": resources.get(scope, [])}
            for scope, actions in STATEMENTS.items()
        ]
        self.used: set[str] = set()
        self.denied: list[str] = []
        self._moto, self._group_arn = moto, group_arn

    def issue(self, instance_id: str) -> Keys:
        secret, token = (f"lab-role-{kind}/{os.urandom(8).hex()}+=" for kind in ("secret", "token"))
        keys = Keys(
            f"ASIA{os.urandom(8).hex().upper()}", secret, token, time.time() + self.lifetime, instance_id
        )
        self.keys[keys.id], self._moto.secrets[keys.id] = keys, keys.secret
        return keys

    def withdraw(self, action: str) -> None:
        for statement in self.policy:
            statement["Action"] = [each for each in statement["Action"] if each != action]

    def _allows(self, action: str, resource: str) -> bool:
        return any(
            action in statement["Action"] and fnmatchcase(resource, pattern)
            for statement in self.policy
            for pattern in statement["Resource"]
        )

    def _wanted(self, request: Request, service: str) -> tuple[str, str]:
        if service == "s3":
            path = unquote(request.path).strip("/")
            verbs = {"GET": "GetObject", "HEAD": "GetObject", "PUT": "PutObject", "DELETE": "DeleteObject"}
            return f"s3:{verbs[request.method] if '/' in path else 'ListBucket'}", f"arn:aws:s3:::{path}"
        if service == "dynamodb":
            name = json.loads(request.body)["TableName"]
            table = f"arn:aws:dynamodb:{names.AWS_REGION}:{names.AWS_ACCOUNT}:table/{name}"
            return f"dynamodb:{request.headers['x-amz-target'].partition('.')[2]}", table
        action = request.form["Action"]
        return f"{service}:{action}", "*" if action.startswith("Describe") else self._group_arn

    def check(self, request: Request, signed: Signed) -> None:
        """Other keys are the deployer's, which may do anything."""
        if not (keys := self.keys.get(signed.key_id)):
            return
        if request.headers.get("x-amz-security-token") != keys.token:
            raise aws_error("InvalidClientTokenId", "The security token is invalid.", 403, signed.service)
        if time.time() > keys.expires:
            raise aws_error("ExpiredToken", "The security token is expired.", 400, signed.service)
        action, resource = self._wanted(request, signed.service)
        if not self._allows(action, resource):
            self.denied.append(action)
            code = "UnauthorizedOperation" if signed.service == "ec2" else "AccessDenied"
            raise aws_error(code, f"Not authorized to perform {action}", 403, signed.service)
        self.used.add(action)
