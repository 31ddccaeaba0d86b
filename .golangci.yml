version: "2"

run:
  tests: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - godox
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usetesting
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        - (*os.File).Close
    misspell:
      ignore-rules: [misspelt]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration
    staticcheck:
      # The defaults, without the quick fixes, which are style preferences.
      checks: [all, -QF*, -ST1000, -ST1003, -ST1016, -ST1020, -ST1021, -ST1022]
    depguard:
      rules:
        kubernetes:
          files: [$all, "!${config-path}/scheduler/**"]
          deny:
            - pkg: k8s.io/kubernetes/
              desc: it cannot be imported without replace directives; only scheduler may
        pure:
          files: [$all, "!$test", "!**/plugins/**", "!${config-path}/scheduler/**"]
          deny:
            - pkg: k8s.io/client-go
              desc: clients and informers belong in plugins
            - pkg: k8s.io/metrics/pkg/client
              desc: clients and informers belong in plugins
            - pkg: sigs.k8s.io/controller-runtime
              desc: clients and informers belong in plugins
            - pkg: k8s.io/dynamic-resource-allocation/resourceslice
              desc: it needs informers, which belong in plugins
            - pkg: k8s.io/kube-scheduler/framework
              desc: the scheduler framework belongs in plugins
        own-engine:
          list-mode: lax
          files: [$all, "!$test", "!**/benchmarks/**"]
          allow: [k8s.io/dynamic-resource-allocation/structured/schedulerapi]
          deny:
            - pkg: k8s.io/dynamic-resource-allocation/structured
              desc: upstream's allocator is the reference of tests and benchmarks only
        no-cel:
          files: ["**/hints/*.go", "**/numa/*.go", "**/quota/*.go", "**/scoring/*.go", "**/config/*.go", "**/featuregate/*.go", "!$test"]
          deny:
            - pkg: github.com/google/cel-go
              desc: hints, numa and quota link no CEL
            - pkg: cel.dev/cel-go
              desc: hints, numa and quota link no CEL
            - pkg: k8s.io/dynamic-resource-allocation/cel
              desc: hints, numa and quota link no CEL
            - pkg: github.com/kallot/kallot/allocator
              desc: hints, numa and quota link no CEL
        integer-solver:
          files: ["${config-path}/allocator/internal/solver/**", "${config-path}/internal/{amount,bitset,int128,intern,scratch}/**", "!$test"]
          deny:
            - pkg: k8s.io/
              desc: the solver works on integers only
        plain-topology:
          files: ["${config-path}/topology/**"]
          deny:
            - pkg: k8s.io/
              desc: topology works on plain values only
        independent-verifier:
          files: ["${config-path}/allocator/internal/verify/**", "!$test"]
          deny:
            - pkg: github.com/kallot/kallot/allocator
              desc: &verifier the verifier shares no code with the search
            - pkg: github.com/kallot/kallot/internal/celmemo
              desc: *verifier

        # Outside tests, imports point up the list of packages. Each rule names
        # one package, and the packages above it, which may not import it.
        above-featuregate:
          files: ["${config-path}/internal/**", "!${config-path}/internal/dracompat/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/featuregate, desc: &order imports point up the list of packages}]
        above-capacity:
          files: ["${config-path}/{internal,featuregate}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/capacity, desc: *order}]
        above-scoring:
          files: ["${config-path}/{internal,featuregate,capacity}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/scoring, desc: *order}]
        above-config:
          files: ["${config-path}/{internal,featuregate,capacity,scoring}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/config, desc: *order}]
        above-hints:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/hints, desc: *order}]
        above-allocator:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints}/**", "!${config-path}/internal/podclaims/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/allocator, desc: *order}]
        above-numa:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/numa, desc: *order}]
        above-topology:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator,numa}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/topology, desc: *order}]
        above-deviceshare:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator,numa,topology}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/deviceshare, desc: *order}]
        above-loadaware:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator,numa,topology,deviceshare}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/loadaware, desc: *order}]
        above-overcommit:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator,numa,topology,deviceshare,loadaware}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/overcommit, desc: *order}]
        above-quota:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator,numa,topology,deviceshare,loadaware,overcommit}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/quota, desc: *order}]
        above-gang:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator,numa,topology,deviceshare,loadaware,overcommit,quota}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/gang, desc: *order}]
        above-reservation:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator,numa,topology,deviceshare,loadaware,overcommit,quota,gang}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/reservation, desc: *order}]
        above-placement:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator,numa,topology,deviceshare,loadaware,overcommit,quota,gang,reservation}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/placement, desc: *order}]
        above-rules:
          files: ["${config-path}/placement/*.go", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/placement/rules, desc: *order}]
        above-planning:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator,numa,topology,deviceshare,loadaware,overcommit,quota,gang,reservation,placement}/**", "!$test"]
          deny:
            - {pkg: github.com/kallot/kallot/autoscale, desc: *order}
            - {pkg: github.com/kallot/kallot/occupancy, desc: *order}
        above-manifest:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator,numa,topology,deviceshare,loadaware,overcommit,quota,gang,reservation,placement,autoscale,occupancy}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/manifest, desc: *order}]
        above-plugins:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator,numa,topology,deviceshare,loadaware,overcommit,quota,gang,reservation,placement,autoscale,occupancy,manifest}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/plugins, desc: *order}]
        above-benchmarks:
          files: ["${config-path}/{internal,featuregate,capacity,scoring,config,hints,allocator,numa,topology,deviceshare,loadaware,overcommit,quota,gang,reservation,placement,autoscale,occupancy,manifest,plugins,cmd}/**", "!$test"]
          deny: [{pkg: github.com/kallot/kallot/benchmarks, desc: *order}]
  exclusions:
    generated: strict
    rules:
      # Test support: it may import what test files may.
      - path: (^|/)internal/(dratest|conformance|placetest|plugintest)/
        linters: [depguard]
      # Before k8s.io v0.38, a shallow copy of a Quantity shares its digits.
      - text: Quantity\)\.DeepCopy
        linters: [govet, staticcheck]
      # Pods can still use the in-tree volume types, which k8s.io v0.38 marks as deprecated.
      - path: placement/internal/requirements/requirements\.go
        text: "SA1019: .*v1\\.Volume\\)"
        linters: [staticcheck]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/kallot/kallot]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
