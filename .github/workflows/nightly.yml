name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  BASE_BRANCH: ${{ github.base_ref || github.event.merge_group.base_ref }}
  # A fork's pull request can restore any cache of its base, so none is saved beside a secret.
  # If you add a secret of your own for installs, add it here too.
  HAS_SECRET: ${{ secrets.INSTALL_TOKEN != '' }}
  # Private requirements on GitHub come over HTTPS, with the secret INSTALL_TOKEN.
  GIT_CONFIG_COUNT: 2
  GIT_CONFIG_KEY_0: url.https://github.com/.insteadOf
  GIT_CONFIG_VALUE_0: ssh://git@github.com/
  GIT_CONFIG_KEY_1: credential.https://github.com.helper
  GIT_CONFIG_VALUE_1: '!f() { echo username=x-access-token; echo "password=$INSTALL_TOKEN"; }; f'

jobs:
  plan:
    runs-on: ubuntu-latest
    permissions:
      contents: read
      actions: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
      base: ${{ steps.base.outputs.results }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        id: python
        with:
          python-version: "3.12"
      - name: Install regress
        env:
          INSTALL_TOKEN: ${{ secrets.INSTALL_TOKEN }}
        run: |
          pip install .
      # It fails a pull request whose base has run, if no whole results can be had.
      - name: Fetch the newest results of the base branch
        id: base
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          regress ci baseline github .regress/base
          echo "results=$(find .regress/base -name results.json)" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v7
        if: steps.base.outputs.results
        with:
          name: base
          path: .regress/base
          include-hidden-files: true
          overwrite: true
      - name: Plan the jobs
        id: plan
        run: |
          matrix=$(regress matrix --suite operators --suite pretrained --suite dynamic --suite generated --suite reported --shards 4 --durations .regress/base)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  shard:
    name: ${{ matrix.environment }} ${{ matrix.shard }}
    needs: plan
    runs-on: ${{ matrix.runs_on[0] && matrix.runs_on || 'ubuntu-latest' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        id: python
        with:
          python-version: ${{ matrix.python }}
      - name: Install regress
        env:
          INSTALL_TOKEN: ${{ secrets.INSTALL_TOKEN }}
        run: |
          pip install .
      - uses: actions/download-artifact@v8
        if: needs.plan.outputs.base
        with:
          name: base
          path: .regress/base
      # It brings the newest, which regress then rebuilds if anything that it was made of changed.
      - name: Restore the environment
        id: environment
        if: env.HAS_SECRET == 'false'
        uses: actions/cache/restore@v6
        with:
          path: .regress/environments
          key: no-secret-environment-${{ matrix.environment }}-${{ matrix.recipe }}-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-
      - name: Restore the result cache
        id: results
        # A job that is run again must not be told what it found the first time.
        if: env.HAS_SECRET == 'false' && github.run_attempt == 1
        uses: actions/cache/restore@v6
        with:
          path: .regress/cache
          key: no-secret-nightly-results-${{ matrix.name }}-
      - name: Run the shard
        env:
          INSTALL_TOKEN: ${{ secrets.INSTALL_TOKEN }}
          DURATIONS: ${{ needs.plan.outputs.base }}
          BASELINE: ${{ env.BASE_BRANCH && needs.plan.outputs.base }}
          # For environments that name no index or build of torch. A CPU build spares 3 GB of CUDA.
          REGRESS_TORCH_BUILD: ${{ matrix.torch }}
          TORCH_CPU_INDEX: ${{ vars.TORCH_CPU_INDEX }}
          TORCH_GPU_INDEX: ${{ vars.TORCH_GPU_INDEX }}
        # The annotations are left to "nightly".
        run: |
          env -u GITHUB_ACTIONS -u DURATIONS -u BASELINE regress run --suite operators --suite pretrained --suite dynamic --suite generated --suite reported --environment ${{ matrix.environment }} --shard ${{ matrix.shard }} ${DURATIONS:+--durations "$DURATIONS"} ${BASELINE:+--baseline "$BASELINE"}
      # Anyone can download a public repository's artifacts, and zips may quote private code.
      - name: Keep only the verdicts
        if: always() && env.HAS_SECRET == 'true' && !github.event.repository.private
        run: |
          regress ci verdicts artifacts verdicts
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.name }}
          path: ${{ env.HAS_SECRET == 'true' && !github.event.repository.private && 'verdicts' || 'artifacts' }}
          overwrite: true
      # Only a whole environment has a stamp, and each build of it has another.
      - name: Save the environment
        if: ${{ !cancelled() && env.HAS_SECRET == 'false' && !endsWith(steps.environment.outputs.cache-matched-key, hashFiles('.regress/environments/*/stamp.json')) }}
        uses: actions/cache/save@v6
        with:
          path: .regress/environments
          key: ${{ steps.environment.outputs.cache-primary-key }}${{ hashFiles('.regress/environments/*/stamp.json') }}
      - name: Save the result cache
        if: ${{ !cancelled() && env.HAS_SECRET == 'false' }}
        uses: actions/cache/save@v6
        with:
          path: .regress/cache
          key: no-secret-nightly-results-${{ matrix.name }}-${{ github.run_id }}-${{ github.run_attempt }}

  nightly:
    needs: [plan, shard]
    # A skipped job satisfies a required check, so this one runs whatever became of the others.
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        id: python
        with:
          python-version: "3.12"
      - name: Install regress
        env:
          INSTALL_TOKEN: ${{ secrets.INSTALL_TOKEN }}
        run: |
          pip install .
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
      - name: Merge the shards
        run: |
          regress merge shards --artifacts artifacts
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: report
          path: artifacts
          overwrite: true
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: results
          path: artifacts/results.json
          overwrite: true

  releases:
    runs-on: ubuntu-latest
    env:
      PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX || 'https://download.pytorch.org/whl/cpu' }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - run: pip install nox && nox -s releases

  # The tests that are too slow for every push.
  exhaustive:
    runs-on: ubuntu-latest
    env:
      PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX || 'https://download.pytorch.org/whl/cpu' }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - run: pip install nox && nox -s exhaustive

  hunt:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        backend: [inductor, xnnpack, tvm, onnxruntime, openvino]
    env:
      PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX || 'https://download.pytorch.org/whl/cpu' }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - uses: actions/cache/restore@v6
        with:
          path: .regress/corpus
          key: corpus-${{ matrix.backend }}-
      - run: pip install . && regress hunt --backend ${{ matrix.backend }} --minutes 30
      - uses: actions/cache/save@v6
        if: ${{ !cancelled() }}
        with:
          path: .regress/corpus
          key: corpus-${{ matrix.backend }}-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: hunt-${{ matrix.backend }}
          path: artifacts
          overwrite: true
