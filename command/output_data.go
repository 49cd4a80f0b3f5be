package command

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"text/template"

	"github.com/nomad-holdover/holdover/internal/plaintext"
)

// wantsData reports whether -json or -t replaces the text for people.
func (m *meta) wantsData() bool {
	return m.json || m.template != ""
}

// show prints data if -json or -t asks for it, and otherwise calls text. It
// returns code, or exitError if printing fails.
func (m *meta) show(data any, code int, text func()) int {
	if !m.wantsData() {
		text()
		return code
	}
	out, err := m.encode(data)
	if err == nil {
		_, err = m.stdout.Write(out)
	}
	if err != nil {
		return m.fail(err)
	}
	return code
}

func (m *meta) encode(data any) ([]byte, error) {
	var out bytes.Buffer
	if m.json {
		encoder := json.NewEncoder(&out)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "    ")
		err := encoder.Encode(rebuilt(reflect.ValueOf(data), func(s string) string { return s }).Interface())
		return plaintext.CleanJSON(out.Bytes()), err
	}

	t, err := parseTemplate(m.template)
	if err != nil {
		return nil, err
	}
	// The data is cleaned, not the result: the template's own tabs and newlines must stay.
	if err := t.Execute(&out, rebuilt(reflect.ValueOf(data), plaintext.Clean).Interface()); err != nil {
		return nil, fmt.Errorf("-t: %w; -json shows the fields", err)
	}
	if out.Len() > 0 && !bytes.HasSuffix(out.Bytes(), []byte("\n")) {
		out.WriteByte('\n')
	}
	return out.Bytes(), nil
}

func parseTemplate(text string) (*template.Template, error) {
	t, err := template.New("output").Parse(text)
	if err != nil {
		return nil, fmt.Errorf("-t is not a Go template: %w", err)
	}
	return t, nil
}

// rebuilt returns a deep copy of v with every string passed through edit, and
// with empty lists for nil ones. Reflection covers fields that are added later.
func rebuilt(v reflect.Value, edit func(string) string) reflect.Value {
	out := reflect.New(v.Type()).Elem()
	out.Set(v)
	switch v.Kind() {
	case reflect.String:
		out.SetString(edit(v.String()))
	case reflect.Pointer:
		if !v.IsNil() {
			out.Set(rebuilt(v.Elem(), edit).Addr())
		}
	case reflect.Slice:
		out.Set(reflect.MakeSlice(v.Type(), v.Len(), v.Len()))
		for i := range v.Len() {
			out.Index(i).Set(rebuilt(v.Index(i), edit))
		}
	case reflect.Map:
		out.Set(reflect.MakeMap(v.Type()))
		for key, value := range v.Seq2() {
			out.SetMapIndex(rebuilt(key, edit), rebuilt(value, edit))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if out.Field(i).CanSet() {
				out.Field(i).Set(rebuilt(v.Field(i), edit))
			}
		}
	}
	return out
}
