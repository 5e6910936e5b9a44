package api

import "time"

// UsageKind is something that the server meters.
type UsageKind string

// The kinds of usage.
const (
	UsageTurn    UsageKind = "turn"    // by profile
	UsageModel   UsageKind = "model"   // by model, in turns and on sessions' routes alike
	UsageSandbox UsageKind = "sandbox" // by provider
	UsageSearch  UsageKind = "search"
)

// UsageItem is what one user consumed of one thing on one day.
type UsageItem struct {
	Kind         UsageKind `json:"kind" enum:"turn,model,sandbox,search"`
	Name         string    `json:"name,omitempty" doc:"The profile, the model or the provider."`
	Count        int64     `json:"count" doc:"Turns, model calls, sandbox starts or searches."`
	InputTokens  int64     `json:"input_tokens,omitempty" doc:"Cached ones included."`
	OutputTokens int64     `json:"output_tokens,omitempty"`
	Seconds      float64   `json:"seconds,omitempty"`
	Dollars      float64   `json:"dollars"`
}

// DailyUsage is one user's day: its totals, and the items that they add up.
type DailyUsage struct {
	Day            string      `json:"day" doc:"YYYY-MM-DD, in UTC."`
	User           string      `json:"user"`
	Turns          int64       `json:"turns"`
	InputTokens    int64       `json:"input_tokens"`
	OutputTokens   int64       `json:"output_tokens"`
	SandboxSeconds float64     `json:"sandbox_seconds"`
	Searches       int64       `json:"searches"`
	Dollars        float64     `json:"dollars"`
	Items          []UsageItem `json:"items"`
}

// Plan is a user's caps. Daily ones start again at midnight UTC.
type Plan struct {
	Name         string  `json:"name"`
	Turns        int     `json:"turns" doc:"A day, over all profiles."`
	ProfileTurns int     `json:"profile_turns" doc:"A day, in any one profile."`
	Sandboxes    int     `json:"sandboxes" doc:"Running at once."`
	Spend        float64 `json:"spend" doc:"Dollars a day."`
}

// Credit is what the operator has prepaid to a hosted provider.
type Credit struct {
	Provider  string  `json:"provider"`
	Declared  float64 `json:"declared"`
	Remaining float64 `json:"remaining" doc:"The declared dollars, less metered use."`
}

// UsageQuery selects usage.
type UsageQuery struct {
	User string `query:"user" doc:"For an admin, another user."`
	All  bool   `query:"all" doc:"For an admin, every user."`
	Days int    `query:"days" minimum:"1" maximum:"366" default:"30" doc:"How many days, up to and including today."`
}

// UsageReport is metered usage, by day and user.
type UsageReport struct {
	Days      []DailyUsage `json:"days" doc:"Oldest first. A day without usage is left out."`
	Plan      *Plan        `json:"plan,omitempty" doc:"The user's caps. Absent if none binds them."`
	Sandboxes int          `json:"sandboxes" doc:"How many of the user's are running."`
	Credits   []Credit     `json:"credits,omitempty" doc:"For admins."`
}

// AlertKind says what an alert is about.
type AlertKind string

// The kinds of alert.
const (
	AlertSpend  AlertKind = "user_spend"
	AlertCredit AlertKind = "low_credit"
)

// Alert is the body of a call to the operator's webhook.
type Alert struct {
	ID        string    `json:"id"` // the same if a delivery is repeated
	Kind      AlertKind `json:"kind"`
	Time      time.Time `json:"time"`
	Text      string    `json:"text"`
	User      string    `json:"user,omitempty"`
	Provider  string    `json:"provider,omitempty"`
	Dollars   float64   `json:"dollars"` // spent today, or left
	Threshold float64   `json:"threshold"`
}
