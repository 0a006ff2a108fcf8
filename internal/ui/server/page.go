package server

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"
)

//go:embed web
var web embed.FS

const assetsPath = "/assets/"

var assetTypes = map[string]string{".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8"}

// page's policy lets only its import map and this server's files take effect, and lets them reach only this server.
var page = sync.OnceValues(func() (html, policy string) {
	text, _ := web.ReadFile("web/index.html")             // embedded files cannot fail
	html = strings.ReplaceAll(string(text), "\r\n", "\n") // as the browser will, before it checks the hash
	_, importMap, _ := strings.Cut(html, `<script type="importmap">`)
	importMap, _, _ = strings.Cut(importMap, "</script>")
	sum := sha256.Sum256([]byte(importMap))
	return html, fmt.Sprintf("default-src 'none'; style-src 'self'; script-src 'self' 'sha256-%s'; connect-src 'self'; img-src data:; "+
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'", base64.StdEncoding.EncodeToString(sum[:]))
})

func writePage(w http.ResponseWriter, code int) {
	html, policy := page()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Referrer-Policy", "same-origin")
	w.WriteHeader(code)
	fmt.Fprint(w, html)
}

// writeAsset answers with one of the page's scripts or styles, or one of its libraries.
func writeAsset(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Path, assetsPath)
	for _, folder := range []string{"web/", "web/lib/"} {
		if content, err := web.ReadFile(folder + name); err == nil && assetTypes[path.Ext(name)] != "" {
			w.Header().Set("Content-Type", assetTypes[path.Ext(name)])
			_, _ = w.Write(content) // the client has gone
			return
		}
	}
	writeProblem(w, newProblem(http.StatusNotFound, "the page has no such file", "load the page again"))
}
