from benchmarks.chaos import run_chaos


def test_random_kills_under_load_lose_no_order_and_count_none_twice(kafka, prefix, tmp_path):
    result = run_chaos(kafka.address, prefix, tmp_path, order_count=12_000, kill_count=3, worker_count=2)
    assert (result["lost"], result["counted twice or wrongly"], result["graph and totals exact"]) == (0, 0, True)
