# Has the runner ready the package manager just before Puppet starts it. Providers call their tools by full
# paths, so a wrapper on PATH would not do.
module PuppetX::Fitout::Packages
  # The runner judges the calls of these tools, as it does a script's.
  KNOWN = /\b(?:apt-get|apt|dnf|yum|zypper)\s/.freeze
  # Each of these other calls needs what the words beside it need.
  LIKE = {
    /\bapt-cache\s[^|;&]*\b(?:policy|madison)\b|\baptitude\s[^|;&]*\binstall\b/ => 'apt-get install',
    /\bdpkg\s(?:[^|;&]*\s)?(?:-[irP]|--(?:install|remove|purge|configure|set-selections))\b/ => 'apt-get remove',
    /\brpm\s+(?:-[iUFe]|--(?:install|upgrade|erase|import))|\bapt-mark\s+(?!show)|\baptitude\s/ => 'apt-get remove',
  }.freeze

  def execute(command, *)
    text = Array(command).flatten.join(' ').scrub
    words = LIKE.find { |pattern, _| pattern.match?(text) }&.last
    words = "#{text}\n#{words}" if KNOWN.match?(text)
    if words
      # After one wait has timed out, the catalog's other packages do not each wait again.
      @fitout_is_locked ||= !system(*PuppetX::Fitout::REQUEST['prepare_packages'], words, in: File::NULL)
      raise Puppet::ExecutionFailure, 'the package manager is locked by another program' if @fitout_is_locked
    end
    # Only the provider's own call is accelerated. An `exec` may start daemons as well.
    is_apt = command.is_a?(Array) && command.flatten.first == '/usr/bin/apt-get'
    return super unless is_apt

    Puppet::Util.withenv(PuppetX::Fitout::REQUEST['apt_variables']) { super }
  end

  Puppet::Util::Execution.singleton_class.prepend(self) unless PuppetX::Fitout::REQUEST['check']
end
