# Runs the tasks of iop.toml in four jobs, and lands their work in a fifth.
# Copy this to .gitlab-ci.yml, and set the variable IOP_AGENT_IMAGE to an image that has iop-agent,
# git, fuse3 and the tasks' tools. A runner without /dev/fuse falls back to clones, and says so.
stages: [run, land]

# The checkout may belong to another user than the image's, and git refuses such a repository.
variables:
  GIT_CONFIG_COUNT: "1"
  GIT_CONFIG_KEY_0: safe.directory
  GIT_CONFIG_VALUE_0: $CI_PROJECT_DIR

default:
  image:
    name: $IOP_AGENT_IMAGE
    entrypoint: [""]

shard:
  stage: run
  parallel: 4
  script:
    - iop-agent run --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" --export exports --junit shard.xml
  artifacts:
    when: always
    # Exports may lie in the checkout. Any other new file would change its fingerprint.
    paths: [exports/*.iop-export]
    reports:
      junit: shard.xml

land:
  stage: land
  when: always
  script:
    - mkdir -p exports && mv exports /tmp/exports
    # Status 1 means that a task is blocked here: the others can still land.
    - iop-agent integrate import --partial /tmp/exports || test $? -eq 1
    - iop-agent integrate --junit /tmp/junit.xml
  after_script:
    - git add --all && git diff --cached --binary --output=landed.patch
    - cp /tmp/junit.xml .
  artifacts:
    when: always
    paths: [landed.patch]
    reports:
      junit: junit.xml
