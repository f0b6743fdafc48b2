name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 0"
  workflow_dispatch:
    inputs:
      tier:
        description: Which tests to run
        type: choice
        options: [quick, full]
      amd_gpu:
        description: Also run on the self-hosted ROCm runner
        type: boolean

permissions:
  contents: read

concurrency:
  group: ${{ github.event.pull_request.number || github.run_id }}
  cancel-in-progress: true

env:
  TIER: ${{ inputs.tier || (github.event_name == 'schedule' && 'full') || 'quick' }}

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      shards: ${{ steps.list.outputs.shards }}
    steps:
      - id: list
        name: List the shards
        env:
          quick: '{"default": 3, "ops": 1, "rocm": 2, "distributed": 1, "sanitize": 2}'
          full: '{"default": 3, "ops": 16, "rocm": 2, "distributed": 1, "sanitize": 2}'
        run: |
          each='to_entries[] | {config: .key, shard: range(1; .value + 1), count: .value}'
          echo "shards=$(jq --compact-output "[$each]" <<<"${!TIER}")" >>"$GITHUB_OUTPUT"

  lint:
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - run: apt-get update -qq && apt-get install -qq --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
      - run: make --keep-going lint

  # The runner's own image has Go, which builds actionlint; Debian 12's Go is too old to.
  workflows:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: ci/check-workflows

  # Shows that the package's own dependencies are enough, on a system without the build's.
  package:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Build
        run: >-
          docker run --volume "$PWD:/source" --workdir /source debian:12
          sh -ec 'apt-get update -qq; apt-get install -qq make; make deb'
      - name: Install and run
        run: >-
          docker run --volume "$PWD/build:/built:ro" --volume "$PWD/examples/digits:/digits:ro"
          debian:12 sh -ec 'apt-get update -qq; apt-get install -qq /built/portfire_*.deb;
          portfire run /digits/digits.pt2'

  test:
    name: ${{ matrix.config }} ${{ matrix.shard }}/${{ matrix.count }}
    needs: plan
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --privileged --shm-size=2g # for network namespaces, MPI and ThreadSanitizer
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.shards) }}
    steps:
      - run: apt-get update -qq && apt-get install -qq --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
      # The summary gives the verdict, since it alone knows what fails on the base commit.
      - run: ci/test ${{ matrix.config }} ${{ matrix.shard }} ${{ matrix.count }}
        continue-on-error: true
        timeout-minutes: ${{ env.TIER == 'full' && 300 || 40 }}
      - uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.config }}-${{ matrix.shard }}
          path: build/reports
          if-no-files-found: error
          overwrite: true

  summary:
    needs: [lint, workflows, package, test]
    if: always()
    runs-on: ubuntu-24.04
    permissions:
      actions: read
      contents: read
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: build/reports
      - name: Get the base commit's reports
        if: github.event_name == 'pull_request'
        continue-on-error: true # without them, every failure counts as new
        env:
          GH_TOKEN: ${{ github.token }}
          COMMIT: ${{ github.event.pull_request.base.sha }}
        run: |
          run=$(gh run list --workflow ci.yml --commit "$COMMIT" --event push --status completed \
            --json databaseId --jq '.[0].databaseId // empty')
          [ -n "$run" ] && gh run download "$run" --pattern 'shard-*' --dir build/base-reports
      - name: Summarise
        run: |
          status=0
          ci/summary --base build/base-reports >summary.txt 2>&1 || status=$?
          cat summary.txt
          { echo '~~~~'; tail --bytes 900000 summary.txt; echo '~~~~'; } >>"$GITHUB_STEP_SUMMARY"
          exit "$status"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: junit
          path: build/reports/junit.xml
          overwrite: true
      - name: Require the other jobs
        if: >-
          needs.lint.result != 'success' || needs.workflows.result != 'success' ||
          needs.package.result != 'success'
        run: exit 1

  # Opt in by hand, or for every push to main by setting the repository's variable ROCM_RUNNER to
  # true. Never for a pull request, which would run a stranger's code on the machine.
  amd-gpu:
    if: inputs.amd_gpu || (vars.ROCM_RUNNER == 'true' && github.event_name != 'pull_request')
    runs-on: [self-hosted, linux, rocm]
    timeout-minutes: 90
    env:
      PORTFIRE_REQUIRE_AMD_GPU: "1"
    steps:
      - uses: actions/checkout@v4
      - run: ci/test rocm 1 1
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: amd-gpu
          path: build/reports
          overwrite: true
