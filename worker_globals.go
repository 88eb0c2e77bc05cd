// The everyday globals that goja lacks. Each loads from js/ when it is first used.

package main

import (
	"cmp"
	"crypto/rand"
	"embed"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // the binary is copied to machines without zone files
	"unicode/utf8"

	"github.com/dop251/goja"
	"github.com/dop251/goja/parser"
)

//go:embed js/*.js
var everydayFiles embed.FS

// everydayFile names the file that exports a global, if one does.
func everydayFile(global string) string {
	switch global {
	case "URL", "URLSearchParams":
		return "url"
	case "Buffer", "TextEncoder", "TextDecoder", "atob", "btoa":
		return "bytes"
	case "structuredClone", "queueMicrotask", "crypto", "performance":
		return "web"
	case "Date":
		return "date"
	case "Error", "Math":
		return "mends"
	case "Intl":
		return "intl"
	case rewriteHelpers:
		return "rewrite"
	}
	return ""
}

// everydayMethods can be reached without naming a global, so each Runtime gets a stand-in for them.
var everydayMethods = []struct{ key, file string }{
	{"Array.toLocaleString", "intl"},
	{"Number.toLocaleString", "intl"},
	{"BigInt.toLocaleString", "intl"},
	{"String.localeCompare", "intl"},
	{"String.toLocaleLowerCase", "intl"},
	{"String.toLocaleUpperCase", "intl"},
}

// everydayHead opens each file. It takes the built-ins from where no script or server can shadow them.
const everydayHead = `(function (exports, require, builtins) { const {Array, ArrayBuffer, BigInt, Date, Error, Map, Math, Number, ` +
	`Object, Promise, RangeError, Reflect, String, Symbol, TypeError, Uint8Array, encodeURIComponent} = builtins;`

// everydayPrograms holds each file's *goja.Program, which Runtimes can share.
var everydayPrograms sync.Map

// compileEveryday compiles a file as the body of a function, once per process.
func compileEveryday(name string) *goja.Program {
	if program, ok := everydayPrograms.Load(name); ok {
		return program.(*goja.Program)
	}
	body := orThrow(everydayFiles.ReadFile("js/" + name + ".js"))
	tree := orThrow(goja.Parse("jsmcp:"+name+".js", everydayHead+string(body)+"})", parser.WithDisableSourceMaps))
	program := orThrow(goja.CompileAST(tree, true))
	everydayPrograms.Store(name, program)
	return program
}

// An everydayLoader is one Runtime's set of loaded files. A name is looked up
// in the global object, then here, then in goja's own global object. That costs
// the same for any number of globals, and leaves goja's own as they were.
type everydayLoader struct {
	vm       *goja.Runtime
	builtins *goja.Object
	started  time.Time
	exports  map[string]*goja.Object
}

// installEverydayGlobals prepares a fresh Runtime, and gives it a new global object.
func installEverydayGlobals(vm *goja.Runtime) {
	l := &everydayLoader{vm, vm.GlobalObject(), time.Now(), map[string]*goja.Object{"original": vm.CreateObject(nil)}}
	for _, method := range everydayMethods {
		l.standIn(method.key, method.file)
	}
	l.mendArrays()
	behind := vm.NewDynamicObject(l)
	behind.SetPrototype(l.builtins)
	vm.SetGlobalObject(vm.CreateObject(behind))
	l.define("globalThis", vm.GlobalObject())
}

func (l *everydayLoader) define(name string, value goja.Value) {
	l.vm.GlobalObject().DefineDataProperty(name, value, goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_FALSE)
}

// standIn has a method call what file exports as key, "CLASS.NAME". goja's own stays at require("original")[key].
func (l *everydayLoader) standIn(key, file string) {
	class, name, _ := strings.Cut(key, ".")
	prototype := l.builtins.Get(class).ToObject(l.vm).Get("prototype").ToObject(l.vm)
	l.exports["original"].Set(key, prototype.Get(name))
	prototype.Set(name, l.later(key, file))
}

// later is a function that loads file when it is called.
func (l *everydayLoader) later(key, file string) goja.Value {
	return l.vm.ToValue(func(call goja.FunctionCall) goja.Value {
		method, _ := goja.AssertFunction(l.require(file).Get(key))
		return orThrow(method(call.This, call.Arguments...))
	})
}

// mendArrays is in Go because most scripts use Array, and should load no file for it.
func (l *everydayLoader) mendArrays() {
	array := l.builtins.Get("Array").ToObject(l.vm)
	array.DefineDataProperty("fromAsync", l.later("Array.fromAsync", "mends"), goja.FLAG_TRUE, goja.FLAG_TRUE, goja.FLAG_FALSE)
	prototype := array.Get("prototype").ToObject(l.vm)
	for _, name := range []string{"sort", "toSorted"} {
		sort := prototype.Get(name).Export().(nativeFunction)
		prototype.Set(name, func(call goja.FunctionCall) goja.Value {
			if _, given := goja.AssertFunction(call.Argument(0)); given {
				call.Arguments = []goja.Value{l.withoutMinusZero(call.Argument(0))}
			}
			return sort(call)
		})
	}
}

// withoutMinusZero wraps a comparison. goja takes -0 for "less", so `-1 * (a.n - b.n)` would reverse ties.
func (l *everydayLoader) withoutMinusZero(comparison goja.Value) goja.Value {
	compare, ok := comparison.Export().(nativeFunction)
	if !ok {
		return comparison
	}
	return l.vm.ToValue(func(call goja.FunctionCall) goja.Value {
		if order := compare(call); order.ToFloat() != 0 {
			return order
		}
		return l.vm.ToValue(0)
	})
}

// require returns a file's exports, or for "go" the functions written in Go.
func (l *everydayLoader) require(name string) *goja.Object {
	if l.exports[name] != nil {
		return l.exports[name]
	}
	exports := l.vm.NewObject()
	if name == "go" {
		exportEverydayNatives(l.vm, exports, l.started)
	} else {
		require := l.vm.ToValue(func(call goja.FunctionCall) goja.Value { return l.require(call.Argument(0).String()) })
		run, _ := goja.AssertFunction(orThrow(l.vm.RunProgram(compileEveryday(name))))
		orThrow(run(goja.Undefined(), exports, require, l.builtins))
	}
	l.exports[name] = exports
	return exports
}

// Get loads a global. With the next four, it makes a goja.DynamicObject.
func (l *everydayLoader) Get(name string) goja.Value {
	if !l.Has(name) {
		return nil
	}
	value := l.require(everydayFile(name)).Get(name)
	l.define(name, value) // so that later lookups end early
	return value
}

func (l *everydayLoader) Has(name string) bool        { return everydayFile(name) != "" }
func (l *everydayLoader) Set(string, goja.Value) bool { return false }
func (l *everydayLoader) Delete(string) bool          { return false }
func (l *everydayLoader) Keys() []string              { return nil }

// localZoneName also loads time.Local.
var localZoneName = sync.OnceValue(func() string {
	link, _ := os.Readlink("/etc/localtime")
	_, name, _ := strings.Cut(link, "zoneinfo/")
	return cmp.Or(strings.TrimPrefix(time.Local.String(), "Local"), name)
})

// exportEverydayNatives fills the object that require("go") returns.
func exportEverydayNatives(vm *goja.Runtime, exports *goja.Object, started time.Time) {
	export := func(name string, f func(argument goja.Value) any) {
		exports.Set(name, func(call goja.FunctionCall) goja.Value { return vm.ToValue(f(call.Argument(0))) })
	}
	export("encodeUTF8", func(text goja.Value) any { return vm.NewArrayBuffer([]byte(text.String())) })
	export("decodeUTF8", func(array goja.Value) any {
		bytes, _ := array.Export().([]byte)
		return decodeUTF8(bytes)
	})
	export("randomBytes", func(count goja.Value) any {
		bytes := make([]byte, count.ToInteger())
		rand.Read(bytes)
		return vm.NewArrayBuffer(bytes)
	})
	export("usualIPv6", func(text goja.Value) any {
		if address, _ := netip.ParseAddr(text.String()); address.Is6() && address.Zone() == "" {
			return address.String()
		}
		return nil
	})
	export("elapsed", func(goja.Value) any { return time.Since(started).Seconds() * 1000 })
	export("localZoneName", func(goja.Value) any { return localZoneName() })
	// A zone is a function from a time to its abbreviation and offset in seconds, or null if unknown.
	export("zone", func(name goja.Value) any {
		zone, err := time.LoadLocation(name.String())
		if err != nil {
			return nil
		}
		return func(call goja.FunctionCall) goja.Value {
			return vm.NewArray(time.UnixMilli(call.Argument(0).ToInteger()).In(zone).Zone())
		}
	})
}

// decodeUTF8 gives one U+FFFD for a character that was cut short, where Go would give one per byte.
func decodeUTF8(bytes []byte) string {
	var text strings.Builder
	for len(bytes) > 0 {
		char, size := utf8.DecodeRune(bytes)
		for char == utf8.RuneError && size < len(bytes) && !utf8.FullRune(bytes[:size+1]) {
			size++
		}
		text.WriteRune(char)
		bytes = bytes[size:]
	}
	return text.String()
}
