name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install regress
        run: |
          pip install .
      - name: Plan the jobs
        id: plan
        run: |
          matrix=$(regress matrix --suite operators --suite pretrained --suite generated --suite reported --shards 4)
          echo "matrix=$matrix" >> "$GITHUB_OUTPUT"

  shard:
    name: ${{ matrix.environment }} ${{ matrix.shard }}
    needs: plan
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        id: python
        with:
          python-version: ${{ matrix.python }}
      - name: Install regress
        run: |
          pip install .
      - name: Cache the environment
        uses: actions/cache@v6
        with:
          path: .regress/environments
          key: regress-${{ matrix.environment }}-${{ matrix.recipe }}-${{ runner.arch }}-${{ steps.python.outputs.python-version }}
      - name: Cache the results
        uses: actions/cache@v6
        with:
          path: .regress/cache
          key: nightly-results-${{ matrix.name }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nightly-results-${{ matrix.name }}-
      - name: Run the shard
        # The verdict and the annotations are left to "gate". A failed job would save no cache.
        continue-on-error: true
        env:
          # CPU builds of torch, to be spared 3 GB of CUDA. The variable names another index.
          PIP_EXTRA_INDEX_URL: ${{ vars.TORCH_CPU_INDEX || 'https://download.pytorch.org/whl/cpu' }}
        run: |
          env -u GITHUB_ACTIONS regress run --suite operators --suite pretrained --suite generated --suite reported --environment ${{ matrix.environment }} --shard ${{ matrix.shard }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.name }}
          path: artifacts
          overwrite: true

  gate:
    needs: [plan, shard]
    # A skipped job satisfies a required check, so this one runs whatever became of the others.
    if: always()
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Install regress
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
