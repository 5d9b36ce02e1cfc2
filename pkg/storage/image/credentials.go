package image

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"

	"github.com/virtnode/virtnode/pkg/storage/internal/errs"
)

// Credentials are registry logins, by host and optional path. A host may start with a wildcard, as in *.example.com.
type Credentials map[string]authn.AuthConfig

// ParseCredentials reads a Docker config.json, or the older .dockercfg. Its errors quote nothing of it.
func ParseCredentials(data []byte) (Credentials, error) {
	var config struct {
		Auths Credentials `json:"auths"`
	}
	err := json.Unmarshal(data, &config)
	if err == nil && config.Auths == nil {
		err = json.Unmarshal(data, &config.Auths)
	}
	if err != nil || len(config.Auths) == 0 {
		return nil, errs.Invalid("not a Docker configuration with logins under auths")
	}
	return config.Auths, nil
}

// Login returns credentials for one reference's repository.
func Login(ref Reference, user, password string) Credentials {
	return Credentials{ref.Repository: {Username: user, Password: password}}
}

// authenticator returns the login with the longest matching path.
func (c Credentials) authenticator(repository name.Repository) authn.Authenticator {
	best, longest := authn.Anonymous, -1
	for _, key := range slices.Sorted(maps.Keys(c)) {
		host, prefix, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
		if prefix = strings.Trim(prefix, "/"); prefix == "v1" || prefix == "v2" {
			prefix = "" // the API's version, as in https://index.docker.io/v1/
		}
		matched, _ := path.Match(host, repository.RegistryStr()) // a malformed pattern matches nothing
		matched = matched || canonicalHost(host) == repository.RegistryStr()
		if matched && len(prefix) >= longest && (prefix == "" || strings.HasPrefix(repository.RepositoryStr()+"/", prefix+"/")) {
			best, longest = authn.FromConfig(c[key]), len(prefix)
		}
	}
	return best
}
