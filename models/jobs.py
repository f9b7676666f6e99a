"""The list of jobs. To add one, implement `Job` in its own package and add an instance to `JOBS`."""

from typing import Any

from models.bundles.job import BundleJob
from models.common.job import Job
from models.demand.job import DemandJob
from models.trends.job import TrendJob

# In run order: a trend alert names the regions with the highest demand, so demand precedes trends.
JOBS: dict[str, Job[Any]] = {job.name: job for job in (BundleJob(), DemandJob(), TrendJob())}
