"""Access tokens, and the Entra endpoint that trades a client secret or a GitHub ID token for one."""

import base64
import json
import time
import uuid
from dataclasses import dataclass

from . import names
from .web import Json, Request, Response, arm_error, blob_error, json_response, oauth_error

EXCHANGE_AUDIENCE = "api://AzureADTokenExchange"


def jwt(audience: str, expires: float) -> str:
    """Unsigned, with the claims that Terraform and Azurite read."""
    issued = int(time.time()) - 60
    claims = {"aud": audience, "iss": f"https://sts.windows.net/{names.TENANT}/", "jti": str(uuid.uuid4())}
    subject = {"tid": names.TENANT, "appid": names.CLIENT_ID, "oid": names.CLIENT_ID}
    times = {"iat": issued, "nbf": issued, "exp": int(expires)}
    parts = [json.dumps(part).encode() for part in ({"alg": "HS256", "typ": "JWT"}, claims | subject | times)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in [*parts, b"lab"])


@dataclass
class Grant:
    token: str
    audience: str
    expires: float
    instance: str | None
    of_fleet: bool = False  # the instances' own identity, whose roles are checked. Any other owns everything.
    roleless_client: str | None = None  # the client id of a further identity of the instances


class Identity:
    def __init__(self) -> None:
        self.token_lifetime: float = 3600
        self.id_token_lifetime: float = 300
        self.arm_audiences = {names.ARM_URL}
        self.storage_audiences = {names.STORAGE_AUDIENCE, f"https://{names.BLOB_HOST}"}
        self._grants: dict[str, Grant] = {}

    def issue(self, audience: str, instance: str | None = None, lifetime: float | None = None) -> Grant:
        expires = time.time() + (self.token_lifetime if lifetime is None else lifetime)
        grant = Grant(jwt(audience, expires), audience.rstrip("/"), expires, instance)
        self._grants[grant.token] = grant
        return grant

    def grant(self, token: str) -> Grant | None:
        return self._grants.get(token)

    def expire_tokens(self) -> None:
        for grant in list(self._grants.values()):
            grant.expires = 0

    def problem(self, token: str, audiences: set[str]) -> str | None:
        """ARM's code for what is wrong with a token. An identity without roles is refused at once."""
        grant = self.grant(token)
        if grant is None:
            return "InvalidAuthenticationToken" if token else "AuthenticationFailed"
        if grant.expires < time.time():
            return "ExpiredAuthenticationToken"
        if grant.audience not in audiences:
            return "InvalidAuthenticationTokenAudience"
        if grant.roleless_client and grant.audience in self.storage_audiences:
            raise blob_error(403, "AuthorizationPermissionMismatch", "This request is not authorized.")
        if grant.roleless_client:
            message = f"The client '{grant.roleless_client}' does not have authorization for this action."
            raise arm_error(403, "AuthorizationFailed", message)
        return None

    def login(self, request: Request) -> Response:
        form = request.form
        tenant, _, route = request.path[1:].partition("/")
        if tenant not in (names.TENANT, names.BACKEND_TENANT):
            raise oauth_error(400, "invalid_request", "AADSTS90002: Tenant not found.")
        if route.endswith(".well-known/openid-configuration"):
            issuer = f"{names.LOGIN_URL}/{tenant}"
            endpoints = {"token_endpoint": "token", "authorization_endpoint": "authorize"}
            urls = {name: f"{issuer}/oauth2/v2.0/{leaf}" for name, leaf in endpoints.items()}
            return json_response(200, urls | {"issuer": issuer})
        if (request.method, route) != ("POST", "oauth2/v2.0/token"):
            raise oauth_error(404, "invalid_request", "No such endpoint.")
        if form.get("grant_type") != "client_credentials":
            raise oauth_error(400, "unsupported_grant_type", "AADSTS70003: Unsupported grant type.")
        if form.get("client_id") != names.CLIENT_ID:
            raise oauth_error(400, "unauthorized_client", "AADSTS700016: Application not found.")
        scopes = [scope for scope in form.get("scope", "").split() if scope.endswith("/.default")]
        if len(scopes) != 1:
            raise oauth_error(400, "invalid_scope", "AADSTS1002012: The scope must end in /.default.")
        grant = self.issue(scopes[0].removesuffix("/.default"), self._authenticate(form))
        lifetime = int(self.token_lifetime)
        reply: Json = {"token_type": "Bearer", "expires_in": lifetime, "ext_expires_in": lifetime}
        return json_response(200, reply | {"access_token": grant.token})

    def _authenticate(self, form: dict[str, str]) -> str | None:
        """Return the calling instance, if the credential tells."""
        if "client_assertion" not in form:
            if form.get("client_secret") != names.CLIENT_SECRET:
                raise oauth_error(401, "invalid_client", "AADSTS7000215: Invalid client secret provided.")
            return None
        if form.get("client_assertion_type") != "urn:ietf:params:oauth:client-assertion-type:jwt-bearer":
            raise oauth_error(400, "invalid_request", "AADSTS900144: client_assertion_type is missing.")
        problem = self.problem(form["client_assertion"], {EXCHANGE_AUDIENCE})
        if problem == "ExpiredAuthenticationToken":
            raise oauth_error(401, "invalid_client", "AADSTS700024: Client assertion has expired.")
        if problem:
            raise oauth_error(401, "invalid_client", "AADSTS700212: No matching federated identity record.")
        return self._grants[form["client_assertion"]].instance
