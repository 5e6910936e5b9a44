// Package version says which release of Airlock this program is.
package version

import "runtime/debug"

// release is set by the linker in release builds.
var release string

// String returns the release, the version that Go derived from the checkout, or "devel".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
