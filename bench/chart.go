//go:build linux

package main

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// outcome is one comparison that has a target.
type outcome struct {
	job, peer     string
	ratio, target float64
}

// chart draws the outcomes as an SVG of bars on a logarithmic scale, each with a mark at its target.
func chart(outcomes []outcome) string {
	const labelWidth, scaleWidth, rowHeight, top, lowest, highest = 400, 460, 36, 48, 0.25, 256
	x := func(ratio float64) float64 {
		return labelWidth + scaleWidth*math.Log2(min(max(ratio, lowest), highest)/lowest)/math.Log2(highest/lowest)
	}
	var svg strings.Builder
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	bottom := top + rowHeight*len(outcomes)
	draw(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="system-ui,sans-serif" font-size="13" fill="#1f2328">`, labelWidth+scaleWidth+40, bottom+12)
	draw(`<rect width="100%%" height="100%%" fill="#fff"/><text x="12" y="22" font-weight="600">Times faster than the peer; the mark is the target</text>`)
	for tick := lowest; tick <= highest; tick *= 4 {
		draw(`<path d="M%.0f %dV%d" stroke="#d1d9e0"/><text x="%.0[1]f" y="%[4]d" text-anchor="middle" fill="#59636e">%gx</text>`, x(tick), top, bottom, top-6, tick)
	}
	for i, o := range outcomes {
		y, colour := top+rowHeight*i, "#2f81f7"
		if o.ratio < o.target {
			colour = "#d4762c"
		}
		draw(`<text x="12" y="%d">%s</text><text x="12" y="%d" font-size="11" fill="#59636e">%s</text>`, y+16, html.EscapeString(o.job), y+30, html.EscapeString(o.peer))
		draw(`<path d="M%.0f %dH%.0f" stroke="%s" stroke-width="14"/>`, x(1), y+18, x(o.ratio), colour)
		draw(`<path d="M%.0f %dv22" stroke="#1f2328" stroke-width="2"/>`, x(o.target), y+7)
		draw(`<text x="%.0f" y="%d">%.3gx</text>`, x(max(o.ratio, o.target, 1))+8, y+23, o.ratio)
	}
	draw(`</svg>`)
	return svg.String()
}
