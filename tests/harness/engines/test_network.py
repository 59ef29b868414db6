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
