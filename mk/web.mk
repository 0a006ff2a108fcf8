TEST_ALL += test-web test-alerts
TAGS     += web

# Needs Chromium, on the PATH or in $CHROMIUM. SCREENSHOTS=DIR keeps pictures of the page.
.PHONY: test-web test-alerts
test-web: postgres
	$(GOTEST) -tags web -run '^TestPage' ./e2e/serve

# Needs promtool.
test-alerts:
	promtool test rules e2e/serve/testdata/alerts_test.yml
