package refusal

import (
	"slices"
	"testing"
)

func TestAdviceKeepsItsPartsInsideAnotherRemedy(t *testing.T) {
	inner := New(Refused, "rows are there").Then("rescue them, or add %s", Flag(Force))
	outer := New(Refused, "it has stopped").Then("%s; then %s", inner.Advised(), Run(Cutover, "cutover %s", Arg("--force")).With(MaxPause, "2s"))
	if want := "rescue them, or add --force; then run: bucketshift cutover '--force' --max-pause 2s"; outer.Remedy != want || outer.Advice.String() != want {
		t.Errorf("the remedy is %q, and its parts give %q", outer.Remedy, outer.Advice)
	}
	want := Advice{
		{Text: "rescue them, or add "}, {Text: "--force", Option: Force}, {Text: "; then "},
		{Text: "run: bucketshift cutover '--force' --max-pause 2s", Action: Cutover, Option: MaxPause, Value: "2s", Imperative: true},
	}
	if !slices.Equal(outer.Advice, want) {
		t.Errorf("the parts are %#v", outer.Advice)
	}
	if plain := outer.Then("add --force"); plain.Advice != nil {
		t.Errorf("plain text has the parts %#v", plain.Advice)
	}
}

func TestTextThatLooksLikeAControlIsNone(t *testing.T) {
	got := Advise("rename the bucket %[2]s, or add %[1]s", Flag(Force), Arg("--force"))
	if want := (Advice{{Text: "rename the bucket '--force', or add "}, Flag(Force)}); !slices.Equal(got, want) {
		t.Errorf("the parts are %#v", got)
	}
}
