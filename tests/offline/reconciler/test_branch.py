import shutil
import subprocess

import pytest

from mlyard.content.git import GitError
from mlyard.errors import RefusedError
from mlyard.model.source import Source
from mlyard.reconciler.branch import Branch
from support.gitea import key_pair


@pytest.fixture
def branch_of(repo, tmp_path):
    def make(**fields):
        source = Source(git=".", **fields).model_copy(update={"git": str(repo.root)})
        return Branch(source, tmp_path / "clone", tmp_path)

    repo.commit()
    return make


def test_a_checkout_has_the_commits_files_and_nothing_that_an_update_left(repo, branch_of):
    branch = branch_of()
    branch.check_out(branch.fetch())
    for left in ("apps/left.yaml", "stacks/Pulumi.local.yaml", ".git/index.lock"):
        (branch.clone / left).write_text("left")
    commits = [repo.commit() for _ in range(3)]
    assert branch.newest() == branch.fetch() == commits[2]
    branch.check_out(commits[2])
    assert not (branch.clone / "apps/left.yaml").exists()
    assert (branch.clone / "stacks/Pulumi.local.yaml").read_text() == "config: {}\n"
    assert branch.between(commits[0], commits[2]) == [commits[1]]


def test_a_damaged_clone_is_made_anew_and_the_repository_around_it_is_left_alone(repo, branch_of, tmp_path):
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    branch = branch_of()
    branch.fetch()
    (branch.clone / ".git/HEAD").write_text("")
    with pytest.raises(GitError):
        branch.fetch()
    assert branch.fetch() == repo.git("rev-parse", "HEAD")
    assert "origin" not in (tmp_path / ".git/config").read_text()


def test_a_missing_branch_is_not_taken_for_one_whose_name_ends_the_same(repo, branch_of):
    repo.git("branch", "old/refs/heads/release")
    with pytest.raises(GitError, match="has no branch release"):
        branch_of(branch="release").newest()


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="needs OpenSSH")
def test_only_a_commit_that_a_listed_ssh_key_signed_passes(repo, branch_of, tmp_path):
    keys = {name: key_pair(tmp_path / name)[1] for name in ("ours", "theirs")}
    branch = branch_of(signedBy=[keys["ours"]])
    for signer in (None, "theirs", "ours"):
        signing = ("-c", "gpg.format=ssh", "-c", f"user.signingKey={tmp_path / str(signer)}")
        repo.git(*signing, "commit", "--allow-empty", "--message=change", *(["--gpg-sign"] if signer else []))
        if signer == "ours":
            branch.check_signature(branch.fetch())
        else:
            with pytest.raises(RefusedError, match="is not signed"):
                branch.check_signature(branch.fetch())


@pytest.mark.skipif(not shutil.which("gpg-agent"), reason="needs GnuPG")
def test_only_a_commit_that_a_listed_pgp_key_signed_passes(repo, branch_of, tmp_path_factory, monkeypatch):
    # The machine's own keyring, which has both keys, must not count.
    monkeypatch.setenv("GNUPGHOME", str(tmp_path_factory.mktemp("g")))
    try:
        for name in ("ours", "theirs"):
            subprocess.run(["gpg", "--batch", "--passphrase=", "--quick-generate-key", name, "ed25519"], check=True)
        branch = branch_of(signedBy=[subprocess.check_output(["gpg", "--export", "--armor", "=ours"], text=True)])
        repo.git("commit", "--allow-empty", "--message=change", "--gpg-sign==ours")
        branch.check_signature(branch.fetch())
        repo.git("commit", "--allow-empty", "--message=change", "--gpg-sign==theirs")
        with pytest.raises(RefusedError):
            branch.check_signature(branch.fetch())
    finally:
        subprocess.run(["gpgconf", "--kill", "gpg-agent"], check=True)
