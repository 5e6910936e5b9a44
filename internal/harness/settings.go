package harness

import (
	"encoding/json"
	"errors"
	"path"
	"strings"

	"github.com/pelletier/go-toml/v2"
)

// object is a document of an agent's, whose keys only that agent knows.
type object = map[string]any

// decode reads JSON or TOML, as the name of a file says.
func decode(file, text string) (object, error) {
	document := object{}
	switch text = withoutBOM(text); {
	case strings.TrimSpace(text) == "":
		return document, nil
	case path.Ext(file) == ".toml":
		return document, toml.Unmarshal([]byte(text), &document)
	case !strings.HasPrefix(strings.TrimSpace(text), "{"):
		return nil, errors.New("expected an object in {braces}")
	}
	return document, json.Unmarshal([]byte(text), &document)
}

func encode(file string, document object) ([]byte, error) {
	if path.Ext(file) == ".toml" {
		return toml.Marshal(document)
	}
	return json.MarshalIndent(document, "", "  ")
}

// overlay changes under, and never over. Objects are merged, and all else is replaced.
func overlay(under, over object) object {
	if under == nil {
		under = object{}
	}
	for key, value := range over {
		if inner, ok := value.(object); ok {
			below, _ := under[key].(object)
			value = overlay(below, inner)
		}
		under[key] = value
	}
	return under
}

func withoutBOM(text string) string { return strings.TrimPrefix(text, "\ufeff") }
