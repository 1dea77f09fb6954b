package main

import (
	"fmt"
	"html"
	"os"
	"strings"
)

// writeChart draws every rate that has a target against a peer, so that a longer bar is always better.
func (r *report) writeChart(path string) error {
	const width, labelWidth, barsWidth, pitch, top = 760, 290, 400, 28, 40
	var labels []string
	var bars []line
	longest := 1.0
	for _, row := range r.Rows {
		for _, l := range row.Lines {
			if l.Met != nil && l.Peer != "" && strings.HasSuffix(l.Metric, "/s") {
				labels = append(labels, row.Name+" ÷ "+l.Peer)
				bars = append(bars, l)
				longest = max(longest, l.Ratio, l.Bound)
			}
		}
	}
	var svg strings.Builder
	fmt.Fprintf(&svg,
		`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="12" y="22" font-weight="bold">Shardstream's rate as a multiple of each peer's. The mark is the target.</text>
`, width, top+pitch*len(bars)+8)
	for i, l := range bars {
		y, length, mark := top+pitch*i, barsWidth*l.Ratio/longest, barsWidth*l.Bound/longest
		colour := map[bool]string{true: "#2b7bba", false: "#d9822b"}[*l.Met]
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", labelWidth-8, y+14,
			html.EscapeString(labels[i]))
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="18" fill="%s"/>`+"\n", labelWidth, y, length,
			colour)
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="2" height="24"/>`+"\n", labelWidth+mark-1, y-3)
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%.2f×</text>`+"\n", labelWidth+max(length, mark)+6, y+14, l.Ratio)
	}
	return os.WriteFile(path, []byte(svg.String()+"</svg>\n"), 0o644)
}
