# Starts Rails with ActiveRecord, ActiveJob and ActiveStorage, in place of an application's config directory.
require "logger"
require "stringio"
require "tmpdir"
require "rails"
require "active_record/railtie"
require "active_job/railtie"
require "active_storage/engine"

FILES = Dir.mktmpdir
at_exit { FileUtils.remove_entry(FILES) }

class Blog < Rails::Application
  config.root = FILES
  config.eager_load = false
  config.cache_classes = true
  config.logger = Logger.new(nil)
  config.secret_key_base = "example"
  config.global_id.app = "blog"
  config.active_job.queue_adapter = :test
  config.active_storage.service_configurations = { local: { service: "Disk", root: FILES } }
  config.active_storage.service = :local
end
Blog.initialize!
