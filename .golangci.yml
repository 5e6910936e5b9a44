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
    # Each rule names the packages that it spares, so one that is not named here is held to be a leaf.
    depguard:
      rules:
        product:
          files: ["$all", "!$test", "!**/bench/*.go", "!**/*test/*.go", "!**/internal/{e2e,testenv}/**"]
          deny:
            - { pkg: github.com/airlock-run/airlock/internal/e2e, desc: for tests only }
            - { pkg: github.com/airlock-run/airlock/internal/testenv, desc: for tests only }
            - { pkg: github.com/airlock-run/airlock/internal/llmtest, desc: for tests only }
        below-front-doors:
          files: ["$all", "!$test", "!**/bench/*.go", "!**/*test/*.go", "!**/cmd/airlock*/*.go", "!**/internal/{e2e,testenv,cli,daemon,project,server,e2bapi,mcp,console,auth,service}/**"]
          deny:
            - { pkg: github.com/airlock-run/airlock/internal/cli, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/daemon, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/project, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/server, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/e2bapi, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/mcp, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/console, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/auth, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/service, desc: a higher layer }
        below-turns:
          files: ["$all", "!$test", "!**/bench/*.go", "!**/*test/*.go", "!**/cmd/airlock*/*.go", "!**/internal/{e2e,testenv,cli,daemon,project,server,e2bapi,mcp,console,auth,service,turn,tool,interpreter,harness}/**"]
          deny:
            - { pkg: github.com/airlock-run/airlock/internal/turn, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/tool, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/interpreter, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/harness, desc: a higher layer }
        below-sessions:
          files: ["$all", "!$test", "!**/bench/*.go", "!**/*test/*.go", "!**/cmd/airlock*/*.go", "!**/internal/{e2e,testenv,cli,daemon,project,server,e2bapi,mcp,console,auth,service,turn,tool,interpreter,harness,session,sweep}/**"]
          deny:
            - { pkg: github.com/airlock-run/airlock/internal/session, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/sweep, desc: a higher layer }
        below-sandboxes:
          files: ["$all", "!$test", "!**/bench/*.go", "!**/*test/*.go", "!**/cmd/airlock*/*.go", "!**/internal/{e2e,testenv,cli,daemon,project,server,e2bapi,mcp,console,auth,service,turn,tool,interpreter,harness,session,sweep,sandbox,workspace}/**"]
          deny:
            - { pkg: github.com/airlock-run/airlock/internal/sandbox, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/workspace, desc: a higher layer }
        below-providers:
          files: ["$all", "!$test", "!**/bench/*.go", "!**/*test/*.go", "!**/cmd/airlock*/*.go", "!**/internal/{e2e,testenv,cli,daemon,project,server,e2bapi,mcp,console,auth,service,turn,tool,interpreter,harness,session,sweep,sandbox,workspace,gateway,provider}/**"]
          deny:
            - { pkg: github.com/airlock-run/airlock/internal/gateway, desc: a higher layer }
            - { pkg: github.com/airlock-run/airlock/internal/provider, desc: a higher layer }
        leaves:
          files: ["$all", "!$test", "!**/bench/*.go", "!**/*test/*.go", "!**/cmd/airlock*/*.go", "!**/client/*.go", "!**/internal/{e2e,testenv,cli,daemon,project,server,e2bapi,mcp,console,auth,service,turn,tool,interpreter,harness,session,sweep,sandbox,workspace,gateway,provider,store,quota,image,guest}/**"]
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
