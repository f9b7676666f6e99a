"""Generate HTTP load with wrk. Its single thread leaves a core to the server."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

WRK_SCRIPT = """
local requests, index = {}, 0
init = function(args)
  for line in io.lines(args[1]) do
    local path, body = line:match("([^\t]*)\t(.*)")
    requests[#requests + 1] = body == "" and wrk.format("GET", path) or wrk.format("POST", path, nil, body)
  end
end
request = function() index = index % #requests + 1; return requests[index] end
done = function(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests/s": %f, "p50 ms": %f, "p99 ms": %f, "max ms": %f, "errors": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    latency.max / 1e3, errors.status + errors.timeout + errors.read + errors.connect))
end
"""


def measure_load(url, requests, connection_count=1, seconds=4):
    """Cycle through `requests` for `seconds`, and return a row with the throughput, latencies and error count.

    A request is (path, body): a POST of `body` as JSON, or a GET if it is None. Each connection has one in flight.
    """
    if not shutil.which("wrk"):
        raise SystemExit("this benchmark needs wrk; on Debian, run `apt-get install wrk`")
    with tempfile.TemporaryDirectory() as directory:
        script_path, requests_path = Path(directory, "script.lua"), Path(directory, "requests.tsv")
        script_path.write_text(WRK_SCRIPT)
        requests_path.write_text("".join(f"{path}\t{json.dumps(body) if body else ''}\n" for path, body in requests))
        command = ["wrk", "-t1", f"-c{connection_count}", f"-d{seconds}s", "-s", script_path, url, "--", requests_path]
        return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def build_cart_requests(lines, cart_count=20_000):
    """Return a bundle request with the first ten items of each of the last `cart_count` orders in `lines`."""
    orders = lines.tail(20 * cart_count).group_by("order_id", maintain_order=True).agg("item_id")
    return [("/v1/bundles", {"items": cart}) for cart in orders["item_id"].list.head(10).tail(cart_count).to_list()]
