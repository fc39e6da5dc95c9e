import { Command, Option } from 'commander';

/** A commander command with shorthands for the options and the help that several `metaq` commands share. */
export class MetaqCommand extends Command {
  override createCommand(name?: string): MetaqCommand {
    return new MetaqCommand(name);
  }

  examples(...lines: string[]): this {
    return this.addHelpText('after', ['\nExamples:', ...lines].join('\n  '));
  }

  zooKeeperOption(): this {
    const description = 'host:port,host:port/root (default: METAQ_ZOOKEEPER, or 127.0.0.1:2181)';
    return this.option('-z, --zookeeper <address>', description);
  }

  encodingOption(description: string): this {
    return this.addOption(
      new Option('--encoding <encoding>', description).choices(['msgpack', 'json']).conflicts('raw'),
    );
  }

  executeOption(): this {
    return this.option('--execute', 'do it, and not only show what it would do');
  }

  /** Adds a command such as `metaq topics`, which runs `list` by itself, and whose subcommands inherit its options. */
  listCommand(name: string, description: string, list: (this: Command) => Promise<void>): MetaqCommand {
    const command = this.command(name).description(description).configureHelp({ showGlobalOptions: true });
    // People type `metaq topics list` from habit, so that works too.
    command.command('list', { hidden: true }).action(list);
    return command.zooKeeperOption().option('--json', 'print JSON').action(list);
  }
}
