package cloud

import (
	"errors"

	"github.com/spf13/cobra"
)

// ParamSpec is here because envelope.go, which other commands need, names it.
type ParamSpec struct{}

// NewAPICmd stands in for `pulumi api`, whose OpenAPI parser takes a fifth of the time to compile Pulumi.
func NewAPICmd() *cobra.Command {
	return &cobra.Command{
		Use:                "api",
		Short:              "Left out of this build",
		DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return errors.New("mlyard built this pulumi from source, without `pulumi api`. Use Pulumi's release for that")
		},
	}
}
