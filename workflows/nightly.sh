#!/usr/bin/env bash
# Usage, from the root of a checkout: workflows/nightly.sh JOB.yaml RUNS HISTORY [DATE [flags for `graphops update`]]
# Submits one day's update of the last run in RUNS to the cluster at RAY_API_SERVER_ADDRESS, then checks it. The job
# runs in full on the first night, and after it was edited. Exits as `graphops check` does.
set -u
job=${1:?the job file} runs=${2:?the folder for runs} history=${3:?the history folder} day=${4:-$(date -u +%F)}
shift $(($# < 4 ? $# : 4))

# Ray's exit code is ignored: it is 0 for a stopped job, and 1 for every kind of failure.
ray job submit --runtime-env workflows/runtime-env.yaml -- \
  python -m graphops_workflows update "$runs" --job "$job" --date "$day" --out "$runs/$day" "$@" >&2
exec graphops check "$runs/$day" --history "$history"
