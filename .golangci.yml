version: "2"

run:
  timeout: 10m

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nolintlint
    - revive
    - unconvert
    - wastedassign
  exclusions:
    presets: [std-error-handling]
    generated: strict
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    # A package imports only from its own layer and below; docs/architecture.md has the layers.
    depguard:
      rules:
        below-front-doors:
          files: ["!$test", "**/api/*.go", "**/client/*.go", "**/internal/{turn,tool,harness,interpreter,session,sweep,sandbox,workspace,gateway,provider,store,quota,image,guest,config,imageref,plan,tree,patch,netrule,needle,redact,jsonlimit,fault}/**"]
          deny:
            - { pkg: github.com/airlock-run/airlock/internal/cli, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/project, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/server, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/e2bapi, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/mcp, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/console, desc: a higher layer }
        below-turns:
          files: ["!$test", "**/api/*.go", "**/client/*.go", "**/internal/{session,sweep,sandbox,workspace,gateway,provider,store,quota,image,guest,config,imageref,plan,tree,patch,netrule,needle,redact,jsonlimit,fault}/**"]
          deny:
            - { pkg: github.com/airlock-run/airlock/internal/turn, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/tool, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/harness, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/interpreter, desc: a higher layer }
        below-sessions:
          files: ["!$test", "**/api/*.go", "**/client/*.go", "**/internal/{sandbox,workspace,gateway,provider,store,quota,image,guest,config,imageref,plan,tree,patch,netrule,needle,redact,jsonlimit,fault}/**"]
          deny:
            - { pkg: github.com/airlock-run/airlock/internal/session, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/sweep, desc: a higher layer }
        below-sandboxes:
          files: ["!$test", "**/api/*.go", "**/client/*.go", "**/internal/{gateway,provider,store,quota,image,guest,config,imageref,plan,tree,patch,netrule,needle,redact,jsonlimit,fault}/**"]
          deny:
            - { pkg: github.com/airlock-run/airlock/internal/sandbox, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/workspace, desc: a higher layer }
        below-providers:
          files: ["!$test", "**/api/*.go", "**/client/*.go", "**/internal/{store,quota,image,guest,config,imageref,plan,tree,patch,netrule,needle,redact,jsonlimit,fault}/**"]
          deny:
            - { pkg: github.com/airlock-run/airlock/internal/gateway, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/provider, desc: a higher layer }
        leaves:
          files: ["!$test", "**/api/*.go", "**/internal/{config,imageref,plan,tree,patch,netrule,needle,redact,jsonlimit,fault}/**"]
          deny:
            - { pkg: github.com/airlock-run/airlock/client, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/store, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/quota, desc: a higher layer }
            - { pkg: "github.com/airlock-run/airlock/internal/image$", desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/guest, desc: a higher layer }
        small-guest:
          files: ["!$test", "**/api/*.go", "**/cmd/airlock-guest/**", "**/internal/{guest,tree,needle,fault}/**"]
          deny:
            - { pkg: net/http, desc: every sandbox pays for what the guest links }
            - { pkg: crypto/tls, desc: TLS ends in the gateway }
            - { pkg: database/sql, desc: the guest keeps no durable state }
            - { pkg: log/slog, desc: every sandbox pays for what the guest links }

formatters:
  enable: [gofmt]
