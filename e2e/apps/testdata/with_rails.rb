# A small Rails application. With "setup" it creates its tables and rows. Otherwise $DATABASE_URL is the proxy's: it writes
# a post of account 42 for each line that it reads, and answers with the number of that account's posts that are whole.
require_relative "../../../examples/rails/boot"
require_relative "../../../examples/activerecord/tenant"

class User < ActiveRecord::Base
  has_one_attached :avatar
end

class Account < ActiveRecord::Base
  has_many :posts
  has_many :tags
  has_one_attached :logo
end

class Tag < ActiveRecord::Base
  belongs_to :account
end

class Comment < ActiveRecord::Base
  belongs_to :post
  belongs_to :user
end

class Post < ActiveRecord::Base
  belongs_to :account
  belongs_to :user
  has_many :comments
  has_and_belongs_to_many :tags
  has_one_attached :cover

  def whole? = tags.size == 2 && comments.one? && user.present? && cover.attached? && cover.blob&.filename.to_s == "#{id}.txt"
end

# A blob is a shared row. Its analysis would change it after the commit, when a move may have copied it already.
def file(name) = { io: StringIO.new(name), filename: name, content_type: "text/plain", identify: false, metadata: { analyzed: true } }

def publish(account, id)
  tags = account.tags.order(:id).to_a
  post = account.posts.create!(id: id, user: User.first, tags: tags.first(2))
  post.comments.create!(user: User.last)
  post.cover.attach(file("#{post.id}.txt"))
  # A link of an older post goes, and another comes.
  account.posts.order(:id).offset(id.to_i % 20).first&.update!(tags: tags.rotate(id.to_i).first(2))
end

def setup
  ActiveRecord::Migration.verbose = false
  ActiveRecord::Schema.define(version: 1) do
    create_table(:users) do |t|
      t.string :name
      t.integer :visits, null: false, default: 0
    end
    create_table(:accounts) { |t| t.string :name }
    create_table(:tags) { |t| t.references :account, null: false, foreign_key: true }
    create_table(:posts) do |t|
      t.references :account, null: false, foreign_key: true
      t.references :user, null: false, foreign_key: true
      t.timestamps
    end
    create_table(:comments) do |t|
      t.references :post, null: false, foreign_key: true
      t.references :user, null: false, foreign_key: true
    end
    create_join_table :posts, :tags
  end
  ActiveRecord::MigrationContext.new(ActiveStorage::Engine.root.join("db/migrate").to_s, ActiveRecord::SchemaMigration).migrate
  2.times { User.create!.avatar.attach(file("avatar")) }
  [42, 7].each do |id|
    account = Account.create!(id: id)
    account.logo.attach(file("logo"))
    3.times { account.tags.create! }
    Post.transaction { 20.times { publish(account, nil) } }
  end
end

if ARGV == ["setup"]
  setup
else
  $stdout.sync = true
  $stdin.each_line do |id|
    Tenant.with(42) do
      User.increment_counter(:visits, User.first.id) # a home table, on the tenant's connection
      account = Account.find(42)
      Post.transaction { publish(account, id.to_i) }
      puts account.logo.blob ? account.posts.includes(:tags, :comments, :user).with_attached_cover.count(&:whole?) : 0
    end
  end
end
