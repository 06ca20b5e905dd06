# For `ray job submit --runtime-env workflows/runtime-env.yaml`, from the root of a checkout.
# It ships graphops itself. Its dependencies must be on the nodes, as cluster.yaml arranges.
working_dir: .
py_modules:
  - graphops
  - workflows/graphops_workflows
excludes:
  - /tests/
  - /docs/
