# The site's settings, for Zensical. `make docs` builds it, through scripts/site.py.
site_name: Bramka
use_directory_urls: false
extra_css: [site.css]

validation:
  invalid_links: true
  invalid_link_anchors: true

theme:
  font: false  # The site loads nothing from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

nav:
  - Start:
      - index.md
      - Overview: repository/overview.md
      - tutorial.md
  - Guides:
      - Build an agent:
          - guides/moving-over.md
          - guides/tools.md
          - guides/policy.md
          - guides/models.md
          - guides/toolkits.md
          - guides/sub-agents.md
          - guides/testing.md
      - Connect it to your product:
          - guides/chat.md
          - guides/workflows.md
          - guides/own-worker.md
          - guides/personal-data.md
          - guides/tenants.md
      - Bring people in:
          - guides/approvers.md
          - guides/inbox.md
      - Operate it:
          - guides/production.md
          - guides/deploys.md
          - guides/monitoring.md
          - guides/runbook.md
  - Reference:
      - Python:
          - bramka: reference/bramka.md
          - bramka.client: reference/client.md
          - bramka.guardrails: reference/guardrails.md
          - bramka.models: reference/models.md
          - bramka.notices: reference/notices.md
          - bramka.testing: reference/testing.md
          - bramka.thinking: reference/thinking.md
          - bramka.toolkits: reference/toolkits.md
          - bramka.upstream: reference/upstream.md
          - bramka.worker: reference/worker.md
          - Errors: reference/errors.md
      - Operators:
          - Commands: reference/commands.md
          - Settings: reference/settings.md
          - Audit records: reference/audit.md
      - Other languages:
          - Wire format: reference/wire.md
          - Inbox API: reference/inbox-api.md
  - Concepts:
      - gate.md
      - promises.md
      - threat-model.md
      - architecture.md
      - limits.md
      - performance.md
      - measurements.md
      - glossary.md
  - Project:
      - repository/CHANGELOG.md
      - repository/CONTRIBUTING.md
      - repository/SECURITY.md
