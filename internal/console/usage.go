package console

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/airlock-run/airlock/api"
)

const (
	namedSeries = 5 // users with a colour of their own
	rowsPerPage = 100
	gridLines   = 4
)

// metric is something that the chart can show.
type metric struct {
	Key, Label string
	of         func(api.DailyUsage) float64
	format     func(float64) string
	units      []float64 // in which the axis may count, smallest first
}

// wholeNumber shortens millions and billions, which would not fit beside the chart.
func wholeNumber(value float64) string {
	switch {
	case value >= 1e9:
		return fmt.Sprintf("%.2f B", value/1e9)
	case value >= 1e6:
		return fmt.Sprintf("%.1f M", value/1e6)
	}
	return number(int64(value))
}

var metrics = []metric{
	{"spend", "Spend", func(d api.DailyUsage) float64 { return d.Dollars }, dollars, []float64{0.0001}},
	{
		"time", "Sandbox time", func(d api.DailyUsage) float64 { return d.SandboxSeconds },
		func(seconds float64) string { return length(time.Duration(seconds * float64(time.Second))) }, []float64{1, 60, 3600},
	},
	{"tokens", "Tokens", func(d api.DailyUsage) float64 { return float64(d.InputTokens + d.OutputTokens) }, wholeNumber, []float64{1}},
	{"turns", "Turns", func(d api.DailyUsage) float64 { return float64(d.Turns) }, wholeNumber, []float64{1}},
}

type usageView struct {
	api.UsageReport
	Length   int // in days
	Everyone bool
	Metric   metric
	Totals   []total
	Chart    chart
	Rows     []usageRow // newest first
	Pager    pager
}

type total struct {
	metric
	Value string
}

type usageRow struct {
	Day, User string
	Values    []string // one for each metric
}

type chart struct {
	Grid   []tick
	Days   []tick
	Blocks []block
	Legend []series
}

type tick struct{ At, Label string }

type block struct {
	X, Y, Width, Height string
	Series              int
	Title               string
}

type series struct{ Name, Value string }

func usagePage(c *call) (page, error) {
	view := &usageView{Length: 30, Everyone: c.caller.Admin && c.param("users") == "all"}
	if days, _ := strconv.Atoi(c.param("days")); days == 7 || days == 90 {
		view.Length = days
	}
	var err error
	view.UsageReport, err = c.Quota.Report(c.ctx, c.caller, api.UsageQuery{All: view.Everyone, Days: view.Length})
	for _, m := range metrics {
		sum := 0.0
		for _, d := range view.Days {
			sum += m.of(d)
		}
		// Unless one is asked for, the chart shows the first metric that has anything to show.
		if m.Key == c.param("metric") || view.Metric.Key == "" && sum > 0 {
			view.Metric = m
		}
		view.Totals = append(view.Totals, total{m, m.format(sum)})
	}
	if view.Metric.Key == "" {
		view.Metric = metrics[0]
	}
	view.Chart = chartOf(view.Days, view.Metric, view.Length, time.Now())

	slices.SortStableFunc(view.Days, func(a, b api.DailyUsage) int { return cmp.Compare(b.Day, a.Day) })
	var start, end int
	view.Pager, start, end = paginate(len(view.Days), rowsPerPage, c.param("page"))
	for _, d := range view.Days[start:end] {
		row := usageRow{Day: d.Day, User: d.User}
		for _, m := range metrics {
			row.Values = append(row.Values, m.format(m.of(d)))
		}
		view.Rows = append(view.Rows, row)
	}
	return page{Title: "Usage", Section: "usage", Usage: view}, err
}

// chartOf stacks the users' shares of each of the days up to now.
func chartOf(usage []api.DailyUsage, m metric, days int, now time.Time) (c chart) {
	byUser, byDay := map[string]float64{}, map[string]float64{}
	for _, d := range usage {
		if value := m.of(d); value > 0 {
			byUser[d.User] += value
			byDay[d.Day] += value
		}
	}
	if len(byDay) == 0 {
		return c
	}
	users := slices.SortedFunc(maps.Keys(byUser), func(a, b string) int { return cmp.Or(cmp.Compare(byUser[b], byUser[a]), cmp.Compare(a, b)) })
	seriesOf, others := map[string]int{}, 0.0
	for rank, user := range users {
		if seriesOf[user] = min(rank, namedSeries); rank < namedSeries {
			c.Legend = append(c.Legend, series{user, m.format(byUser[user])})
		} else {
			others += byUser[user]
		}
	}
	if others > 0 {
		c.Legend = append(c.Legend, series{counted(len(users)-namedSeries, "other"), m.format(others)})
	}
	stacks := map[string][namedSeries + 1]float64{}
	for _, d := range usage {
		stack := stacks[d.Day]
		stack[seriesOf[d.User]] += m.of(d)
		stacks[d.Day] = stack
	}

	step := roundStep(slices.Max(slices.Collect(maps.Values(byDay)))/gridLines, m.units)
	top, width := step*gridLines, float64(days)
	for line := range gridLines + 1 {
		c.Grid = append(c.Grid, tick{percent(float64(gridLines-line), gridLines), m.format(step * float64(line))})
	}
	for i := range days {
		date, left, filled := now.UTC().AddDate(0, 0, i+1-days), float64(i), 0.0
		if (days-1-i)%((days+4)/5) == 0 {
			c.Days = append(c.Days, tick{percent(left+0.5, width), date.Format("Jan 2")})
		}
		for n, value := range stacks[date.Format(time.DateOnly)] {
			if filled += value; value > 0 {
				c.Blocks = append(c.Blocks, block{
					X: percent(left+0.15, width), Width: percent(0.7, width), Y: percent(top-filled, top), Height: percent(value, top),
					Series: n, Title: date.Format("Jan 2") + ", " + c.Legend[n].Name + ": " + m.format(value),
				})
			}
		}
	}
	return c
}

// roundStep returns a round number of one of the units that is no less than least.
func roundStep(least float64, units []float64) float64 {
	unit := units[0]
	for _, larger := range units {
		if larger <= 2*least {
			unit = larger
		}
	}
	scale := unit * math.Pow(10, math.Floor(math.Log10(max(1, least/unit))))
	for _, factor := range []float64{1, 2, 3, 5} {
		if factor*scale >= least {
			return factor * scale
		}
	}
	return 10 * scale
}
