import pytest


@pytest.fixture
def models(tmp_path, monkeypatch):
    """Write rows under the usual header to models.csv, in a folder that is the current one."""
    monkeypatch.chdir(tmp_path)

    def write(rows="small,-100,3,50\nlarge,-92,4,50\n", header="name,log_likelihood,n_params,n_obs"):
        (tmp_path / "models.csv").write_text(f"{header}\n{rows}", encoding="utf-8")
        return "models.csv"

    return write
