# Runs the tasks of iop.toml on four runners, and lands their work on a fifth.
# Copy this into .github/workflows/, and set the repository variable IOP_AGENT_GIT to a git URL of
# iop-agent's source.
name: Sharded plan

on: workflow_dispatch

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - name: Build iop-agent
        env:
          IOP_AGENT_GIT: ${{ vars.IOP_AGENT_GIT }}
        run: cargo install --locked --git "$IOP_AGENT_GIT" --root . iop-agent
      - uses: actions/upload-artifact@v6
        with:
          name: iop-agent
          path: bin/iop-agent

  shard:
    needs: build
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          name: iop-agent
          path: ${{ runner.temp }}
      - name: Install
        run: |
          sudo install "$RUNNER_TEMP/iop-agent" /usr/local/bin
          sudo apt-get update && sudo apt-get install -y fuse3
      # With exec, a cancelled job's signal reaches iop-agent.
      - name: Run this shard
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        run: >-
          exec iop-agent run --shard "$SHARD" --export "$RUNNER_TEMP/exports"
          --summary "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: always()
        with:
          name: exports-${{ matrix.shard }}
          path: ${{ runner.temp }}/exports
          if-no-files-found: ignore

  land:
    needs: [build, shard]
    if: ${{ !cancelled() && needs.build.result == 'success' }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          path: ${{ runner.temp }}/artifacts
          merge-multiple: true
      - name: Install
        run: |
          sudo install "$RUNNER_TEMP/artifacts/iop-agent" /usr/local/bin
          sudo apt-get update && sudo apt-get install -y fuse3
      # A blocked task has no file, and has failed its shard's job. Status 1 means that a task is
      # blocked here: the others can still land.
      - name: Import
        run: iop-agent integrate import --partial "$RUNNER_TEMP/artifacts" || test $? -eq 1
      - name: Verify and land
        run: >-
          exec iop-agent integrate --junit "$RUNNER_TEMP/result/junit.xml"
          --summary "$GITHUB_STEP_SUMMARY"
      - name: Keep what landed as a patch
        if: ${{ !cancelled() }}
        run: |
          mkdir -p "$RUNNER_TEMP/result"
          git add --all
          git diff --cached --binary > "$RUNNER_TEMP/result/landed.patch"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: result
          path: ${{ runner.temp }}/result
