# The hooks use the locked tools in .venv. Enable them with `make install && .venv/bin/pre-commit install`.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^src/.*\.py$
        pass_filenames: false
      - id: biome
        name: Biome
        entry: npx --yes @biomejs/biome@2.6.13 check --write
        language: system
        files: ^src/sojourn/server/static/[^/]*\.js$
      - id: strip-lock-hosts
        name: remove index hosts from uv.lock
        entry: .venv/bin/python .ci/strip_lock_hosts.py
        language: system
        files: ^uv\.lock$
        pass_filenames: false
