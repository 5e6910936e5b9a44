package kubeapi

import (
	"net/url"
	"slices"
)

// NetworkPolicy is a network policy, without the content of its rules.
type NetworkPolicy struct {
	Meta `json:"metadata"`
	Spec struct {
		PodSelector LabelSelector `json:"podSelector"`
		PolicyTypes []string      `json:"policyTypes"`
		Ingress     []struct{}    `json:"ingress"`
		Egress      []struct{}    `json:"egress"`
	} `json:"spec"`
}

// PoliciesIn returns a namespace's network policies.
func PoliciesIn(c *Client, namespace string) Collection[NetworkPolicy] {
	return c.At[NetworkPolicy]("/apis/networking.k8s.io/v1/namespaces/" + url.PathEscape(namespace) + "/networkpolicies")
}

// LabelSelector chooses the objects that meet all of its terms.
type LabelSelector struct {
	MatchLabels      map[string]string `json:"matchLabels"`
	MatchExpressions []Term            `json:"matchExpressions"`
}

// Term is one demand on one label.
type Term struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values"`
}

// Terms returns both kinds of term in one form.
func (s LabelSelector) Terms() []Term {
	terms := slices.Clone(s.MatchExpressions)
	for key, value := range s.MatchLabels {
		terms = append(terms, Term{Key: key, Operator: "In", Values: []string{value}})
	}
	return terms
}

// Excludes reports whether labels fail the term.
func (t Term) Excludes(labels map[string]string) bool {
	value, has := labels[t.Key]
	switch listed := has && slices.Contains(t.Values, value); t.Operator {
	case "In":
		return !listed
	case "NotIn":
		return listed
	case "Exists":
		return !has
	}
	return has
}
