from subjects import lay_out
from wheelyard.base import logs
from wheelyard.engines.network import read_network_settings


def test_pips_settings_are_carried_over_to_uv(tmp_path):
    conf = "[global]\nindex-url = https://me:p%40ss@mirror.example/simple\n"
    conf += "cert = {0}/ca.pem\nfind-links = {0} /absent\n"
    lay_out(tmp_path, {".config/pip/pip.conf": conf.format(tmp_path), "ca.pem": ""})
    network = read_network_settings(
        {"HOME": str(tmp_path), "HTTPS_PROXY": "http://proxy.example:3128", "OTHER": "x"}
    )
    env = network.env("/copies", lambda volume: str(volume.folder))
    assert env["UV_INDEX_URL"] == "https://me:p%40ss@mirror.example/simple"
    assert (env["SSL_CERT_FILE"], env["UV_FIND_LINKS"]) == ("/copies/certificates.pem", str(tmp_path))
    assert network.files["certificates.pem"] == tmp_path / "ca.pem"
    assert env["https_proxy"] == "http://proxy.example:3128"
    assert "OTHER" not in env
    said = "https://mirror.example/simple/x/ through proxy.example:3128 as p@ss"
    assert logs.Redactor(network.redactions).text(said) == "https://<mirror>/x/ through <proxy> as <mirror>"


def logins(tmp_path):
    lay_out(tmp_path, {".netrc": "machine a.example login me password hidden-1\n", "client.pem": "hidden-2"})
    lay_out(tmp_path, {".config/uv/uv.toml": "", ".cargo/config.toml": ""})
    variables = {
        "HOME": str(tmp_path),
        "SSL_CLIENT_CERT": str(tmp_path / "client.pem"),
        "HTTPS_PROXY": "me:hidden-3@proxy.example:3128",
        "UV_INDEX": "one=https://hidden-4@a.example/simple https://me:hidden-5@b.example/simple",
        "UV_INDEX_ONE_PASSWORD": "hidden-6",
        "CARGO_REGISTRIES_ONE_TOKEN": "hidden-7",
        "PIP_FIND_LINKS": "https://me:hidden-8@c.example/wheels",
    }
    return read_network_settings(variables)


def test_tests_get_the_addresses_and_certificates_and_no_login(tmp_path):
    network = logins(tmp_path).without_credentials(())
    env = network.env("/copies", str)
    assert list(network.files) == ["certificates.pem"] and "hidden" not in repr(env)
    assert env["https_proxy"] == "proxy.example:3128"
    assert env["UV_INDEX"] == "one=https://a.example/simple https://b.example/simple"


def test_a_login_that_secrets_names_is_passed_on_and_masked(tmp_path):
    whole = logins(tmp_path)
    network = whole.without_credentials(["NETRC", "HTTPS_PROXY"])
    assert set(network.files) == {"certificates.pem", "netrc"}
    assert "hidden-3" in network.variables["https_proxy"] and "hidden" not in network.variables["UV_INDEX"]
    assert "hidden" not in logs.Redactor(whole.redactions).text(
        "hidden-1 hidden-3 hidden-5 hidden-6 hidden-7"
    )
