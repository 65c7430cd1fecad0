name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  BASE_BRANCH: ${{ github.base_ref || github.event.merge_group.base_ref }}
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
      - name: Fetch the newest results of the base branch
        env:
          GH_TOKEN: ${{ github.token }}
        # Only from this event, since a fork's branch may have the same name.
        run: |
          mkdir -p .regress/base
          branch=${BASE_BRANCH:-$GITHUB_REF}
          for run in $(gh run list --workflow "$GITHUB_WORKFLOW" --branch "${branch#refs/heads/}" --event schedule --status completed --json databaseId --jq '.[].databaseId'); do
            if gh run download "$run" --name results --dir .regress/base; then break; fi
          done
      - uses: actions/upload-artifact@v7
        with:
          name: base
          path: .regress/base
          include-hidden-files: true
          if-no-files-found: ignore
          overwrite: true
      - name: Plan the jobs
        id: plan
        run: |
          matrix=$(regress matrix --suite operators --suite pretrained --suite generated --suite reported --shards 4 --durations .regress/base)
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
        with:
          pattern: base
          path: .regress/base
      # It brings the newest, which regress then rebuilds if anything that it was made of changed.
      - name: Restore the environment
        id: environment
        uses: actions/cache/restore@v6
        with:
          path: .regress/environments
          key: regress-${{ matrix.environment }}-${{ matrix.recipe }}-${{ runner.os }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}-
      - name: Restore the result cache
        id: results
        # A job that is run again must not be told what it found the first time.
        if: github.run_attempt == 1
        uses: actions/cache/restore@v6
        with:
          path: .regress/cache
          key: nightly-results-${{ matrix.name }}-
      - name: Run the shard
        env:
          INSTALL_TOKEN: ${{ secrets.INSTALL_TOKEN }}
          # A CPU build of torch spares 3 GB of CUDA. The two variables name other indexes.
          PIP_EXTRA_INDEX_URL: ${{ matrix.torch == 'cpu' && (vars.TORCH_CPU_INDEX || 'https://download.pytorch.org/whl/cpu') || vars.TORCH_GPU_INDEX }}
          UV_TORCH_BACKEND: ${{ matrix.torch }}
        # The annotations are left to "nightly".
        run: |
          mkdir -p .regress/base
          env -u GITHUB_ACTIONS regress run --suite operators --suite pretrained --suite generated --suite reported --environment ${{ matrix.environment }} --shard ${{ matrix.shard }} --durations .regress/base ${BASE_BRANCH:+--baseline .regress/base}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.name }}
          path: artifacts
          overwrite: true
      # Only a whole environment has a stamp, and each build of it has another.
      - name: Save the environment
        if: ${{ !cancelled() && !endsWith(steps.environment.outputs.cache-matched-key, hashFiles('.regress/environments/*/stamp.json')) }}
        uses: actions/cache/save@v6
        with:
          path: .regress/environments
          key: ${{ steps.environment.outputs.cache-primary-key }}${{ hashFiles('.regress/environments/*/stamp.json') }}
      - name: Save the result cache
        if: ${{ !cancelled() }}
        uses: actions/cache/save@v6
        with:
          path: .regress/cache
          key: nightly-results-${{ matrix.name }}-${{ github.run_id }}-${{ github.run_attempt }}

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

  hunt:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        backend: [inductor, xnnpack, tvm]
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
