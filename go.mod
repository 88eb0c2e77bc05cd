module jsmcp

go 1.26.0

require (
	github.com/coder/websocket v1.8.16
	github.com/dop251/goja v0.0.0-20261203221755-2444fb574d84
	go.yaml.in/yaml/v3 v3.0.6
)

require (
	github.com/dlclark/regexp2/v2 v2.15.0 // indirect
	github.com/go-sourcemap/sourcemap v2.1.3+incompatible // indirect
	github.com/google/pprof v0.0.0-20230207041349-798e818bf904 // indirect
	golang.org/x/text v0.43.0 // indirect
)
