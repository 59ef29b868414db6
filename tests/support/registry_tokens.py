"""The token service that hosted registries put in front of themselves, for a real registry to trust."""

import base64
import datetime
import http.server
import json
import time
import uuid
from urllib.parse import parse_qs, urlsplit

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PASSWORD = "a-registry-password"
_RIGHTS = {"writer": ["pull", "push"], "reader": ["pull"]}


def login(user, password=PASSWORD):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


class TokenService(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "tests")])
        now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(name, name, self.key.public_key(), 1, now - day, now + day)
        self.certificate = builder.sign(self.key, hashes.SHA256())

    def registry_settings(self, home):
        (home / "tokens.pem").write_bytes(self.certificate.public_bytes(serialization.Encoding.PEM))
        realm = f"http://127.0.0.1:{self.server_address[1]}/token"
        names = {"service": "tests", "issuer": "tests"}
        return {"token": {"realm": realm, "rootcertbundle": str(home / "tokens.pem"), **names}}

    def token(self, scopes, rights):
        now = int(time.time())
        access = [{"type": "repository", "name": scope.split(":")[1], "actions": rights} for scope in scopes]
        claims = {"iss": "tests", "aud": "tests", "nbf": now - 60, "exp": now + 600, "jti": uuid.uuid4().hex}
        chain = [base64.b64encode(self.certificate.public_bytes(serialization.Encoding.DER)).decode()]
        return jwt.encode(claims | {"access": access}, self.key, "ES256", headers={"x5c": chain})


class _Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        users = {f"Basic {login(user)}": rights for user, rights in _RIGHTS.items()}
        rights = users.get(self.headers.get("Authorization"))
        scopes = parse_qs(urlsplit(self.path).query).get("scope", ())
        self.send_response(200 if rights else 401)
        self.end_headers()
        self.wfile.write(json.dumps({"token": self.server.token(scopes, rights)} if rights else {}).encode())
