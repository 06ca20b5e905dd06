import pytest

from graphops import InputError
from graphops_workflows import run
from support import read_results, steady_shop, write_tables


def test_one_questions_answers_are_not_replaced_by_anothers(tmp_path, small_files):
    shop = {"tables": str(write_tables(tmp_path / "shop", steady_shop(60)))}
    churn = {"for_each": "customers", "none": "orders", "within": "30d"}
    job = {"graph": shop, "question": churn, "predict": {"model": "linear"}}
    run(job, out=tmp_path / "out")
    for other in (job | {"question": churn | {"within": "60d"}}, {"graph": small_files}):
        with pytest.raises(InputError, match="holds the results of the question for_each: customers, none: orders"):
            run(other, out=tmp_path / "out")
        assert read_results(tmp_path / "out")["job"]["question"]["within"] == "30d"
    assert run(job | {"question": churn | {"at": "2025-12-01"}}, out=tmp_path / "out")["job"]["question"]["at"]
