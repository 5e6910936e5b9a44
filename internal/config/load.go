package config

import (
	"bytes"
	"cmp"
	"encoding"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/airlock-run/airlock/internal/fault"
)

// Options says which settings to load.
type Options struct {
	Shared bool   // for `airlock serve`
	File   string // must exist if set; otherwise the home's own file is read, if it has one
	// LookupEnv finds overrides. The per-user server passes nil: it takes nothing from the shell that started it.
	LookupEnv func(string) (string, bool)
}

// Load returns the defaults, overridden by the settings file and then by the
// environment. plan.New checks that the result makes sense.
func Load(home Home, options Options) (Config, error) {
	config := Default(options.Shared)
	path := options.File
	if path == "" {
		path = home.ConfigFile()
	}
	text, err := os.ReadFile(path)
	if err != nil && (options.File != "" || !errors.Is(err, fs.ErrNotExist)) {
		return Config{}, fault.New(fault.Invalid, "read settings: %w", err).Fix("check the file's path and permissions")
	}
	if err := DecodeTOML(path, text, &config); err != nil {
		return Config{}, err
	}
	if options.LookupEnv != nil {
		err = overrideFromEnv(reflect.ValueOf(&config).Elem(), options.LookupEnv)
		return config, err
	}
	return config, nil
}

// DecodeTOML reads a TOML file strictly. Its errors name the file, the line and the key.
func DecodeTOML[T any](path string, text []byte, into *T) error {
	text = bytes.ReplaceAll(withoutBOM(text), []byte("\r\n"), []byte("\n")) // or a string of several lines keeps each CR
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().EnableUnmarshalerInterface().Decode(into)
	hint := fault.HintOf(err)
	if hint != "" { // from a value that decodes itself, which the decoder locates only when it passes it as text
		err = cmp.Or(toml.Unmarshal(withoutBOM(text), new(T)), err)
	}
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		first := unknown.Errors[0]
		line, _ := first.Position()
		return fault.New(fault.Invalid, "%s:%d: unknown key %s", path, line, strings.Join(first.Key(), ".")).
			Fix("correct its spelling or remove it")
	}
	if malformed, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := malformed.Position()
		if lines := bytes.Split(text, []byte("\n")); line <= len(lines) && bytes.Contains(lines[line-1], []byte("\u00a0")) {
			err = errors.New("the line has a no-break space, as text from a web page may")
		}
		path += ":" + strconv.Itoa(line)
		if key := malformed.Key(); len(key) > 0 {
			path += ": " + strings.Join(key, ".")
		}
	}
	if err != nil {
		return fault.New(fault.Invalid, "%s: %s", path, withoutGoTypes(strings.TrimPrefix(err.Error(), "toml: "))).
			Fix("%s", cmp.Or(hint, "correct that value; the file must be TOML in UTF-8"))
	}
	return nil
}

// withoutGoTypes restates the decoder's message about a value of the wrong type.
func withoutGoTypes(message string) string {
	match := regexp.MustCompile(`^cannot decode TOML (.+) into (?:struct field \S+ of type )?(\[\]|map|string|bool|int|float)`).FindStringSubmatch(message)
	if match == nil {
		return message
	}
	wanted := map[string]string{"[]": "a list in [brackets]", "map": "a table", "string": "text in quotes", "bool": "true or false", "int": "a whole number", "float": "a number"}
	return fmt.Sprintf("this %s should be %s", match[1], wanted[match[2]])
}

func withoutBOM(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\ufeff")) }

func overrideFromEnv(section reflect.Value, lookup func(string) (string, bool)) error {
	for field, value := range section.Fields() {
		if variable := field.Tag.Get("env"); variable != "" {
			if text, ok := lookup(variable); ok {
				if err := setFromText(value, strings.TrimSpace(text)); err != nil {
					return fmt.Errorf("%s: %w", variable, err)
				}
			}
		} else if value.Kind() == reflect.Struct {
			if err := overrideFromEnv(value, lookup); err != nil {
				return err
			}
		}
	}
	return nil
}

func setFromText(value reflect.Value, text string) (err error) {
	switch target := value.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *string:
		*target = text
	case *[]string:
		*target = append([]string{}, strings.Fields(strings.ReplaceAll(text, ",", " "))...)
	case *int:
		if *target, err = strconv.Atoi(text); err != nil {
			return fault.New(fault.Invalid, "%q is not a whole number", text).Fix("correct the variable or unset it")
		}
	default:
		panic("config: no environment form for " + value.Type().String())
	}
	return nil
}
