"""Import paths of earlier releases. See `graphops._moved`."""

MOVED = {
    "check": ["nightly.check"],
    "config": ["job.config"],
    "executor.placement": ["job.placement"],
    "history": ["nightly.history"],
    "jobfile": ["job.file"],
    "locking": ["results.locking"],
    "output": ["results.output"],
    "preflight": ["job.preflight"],
    "ranking": ["results.ranking"],
    "results": ["results.findings:log_profile", "results.ranking:rank_all"],
    "sizing": ["job.machine", "stages.needs", "graphops.embedding.slabs"],
    "stages.context": ["graphops.sampling.plan"],
    "stages.sample": ["graphops.sampling.plan:Samples,draw_samples"],
    "stages.save": ["graphops.outputs.vectors"],
    "stages.slabs": ["graphops.embedding.passes"],
    "stages.train": ["graphops.embedding.training.plan", "graphops.embedding.training.model"],
    "stages.views": ["graphops.partition.views"],
    "sweep": ["job.sweep"],
    "verdict": ["nightly.verdict"],
}
