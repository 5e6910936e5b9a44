//go:build !linux

package cgroup

import "context"

// LeaveLoginScope does nothing: only Linux has cgroups.
func LeaveLoginScope(context.Context) error { return nil }
