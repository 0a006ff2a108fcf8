# A small Rails application for many accounts, which docs/guides/applications.md explains. It knows one database, at DATABASE_URL.
# Nothing in it names bucketshift: it sets app.account_id for row-level security, and the proxy routes by that.
require_relative "boot"

class WordCounter < ActiveStorage::Analyzer
  def self.accept?(blob) = blob.text?
  def metadata = { words: blob.download.split.size }
end
ActiveStorage.analyzers = [WordCounter]

# Every request and every job of an account runs inside Tenant.with.
module Tenant
  def self.current = Thread.current[:tenant]

  def self.with(id)
    outer = current
    set(id)
    yield
  ensure
    set(outer)
  end

  def self.set(id)
    connection = ActiveRecord::Base.connection
    connection.execute("SET app.account_id = #{connection.quote(id.to_s)}")
    Thread.current[:tenant] = id
  end
end

# A job notes its account when it is queued, and has it again before its arguments are loaded.
module TenantJob
  def serialize = super.merge("account" => Tenant.current)
  def deserialize(data) = super.tap { @account = data["account"] }
  def perform_now = Tenant.with(@account || Tenant.current) { super }
end
ActiveJob::Base.prepend(TenantJob)

# Global: a user may write for several accounts.
class User < ActiveRecord::Base; end

# Lookup tables.
class Plan < ActiveRecord::Base
  has_many :features
end

class Feature < ActiveRecord::Base; end

# The audit trail, as PaperTrail keeps it.
class Version < ActiveRecord::Base
  belongs_to :item, polymorphic: true
end

class Account < ActiveRecord::Base
  belongs_to :plan
  has_many :posts
  has_many :tags
  has_many :visits
end

class Tag < ActiveRecord::Base; end

class Post < ActiveRecord::Base
  belongs_to :user
  has_and_belongs_to_many :tags
  has_one_attached :cover

  after_create { Version.create!(item: self, event: "create") }
  after_destroy { Version.create!(item_type: "Post", item_id: id, event: "destroy") }
end

# Partitioned by day, by pg_partman.
class Visit < ActiveRecord::Base
  self.primary_key = :id
end

def sign_up(email)
  id = Account.connection.select_value("SELECT nextval('accounts_id_seq')")
  Tenant.with(id) { Account.create!(id: id, plan: Plan.find_by!(name: "free")).tags.create!(name: "news") }
  User.create!(email: email, start_account: id)
end

def log_in(email)
  user = User.find_by!(email: email)
  user.increment!(:logins)
  Tenant.with(user.start_account) { yield user, Account.find(user.start_account) }
end
