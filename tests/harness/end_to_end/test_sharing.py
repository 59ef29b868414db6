"""What a team shares: images through a registry, and objects through ccache's remote storage."""

import pytest

from release_servers import docker_registry


def test_a_shared_compiler_cache_is_read_and_written_only_when_allowed(subject, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    settings = f'ccache.remote = "file:{shared}"\n[profile.writer]\nccache.write = true\n'

    def build(name, *arguments):
        return (
            subject("plain", cache=tmp_path / name).settings(settings).run("build", *arguments).log("wheel")
        )

    assert "0 hits, 1 misses" in build("reader")
    assert not list(shared.iterdir())
    build("writer", "--with", "writer")
    assert "1 hits, 0 misses" in build("another reader")


@pytest.mark.slow
def test_an_image_is_pulled_by_its_hash_and_built_when_the_registry_has_none(
    subject, docker_client, tmp_path
):
    with docker_registry(tmp_path) as port:
        registry = f"127.0.0.1:{port}/team"
        project = subject("plain").settings(f'registry = "{registry}"\ntoolchains.cpu.env.PORT = "{port}"\n')
        first = project.run("image", "--push")
        tag = first.target["images"]["toolchain"]
        assert "adding python" in first.output
        for name in (tag, tag.replace("-toolchain:", "-layer:")):
            docker_client.api.remove_image(name)

        second = project.run()
        for name in (tag, f"{registry}/{tag}"):
            docker_client.api.remove_image(name)
    assert f"pulling {registry}/{tag}" in second.output
    assert "adding" not in second.output
    assert second.target["outcome"] == "proven"
