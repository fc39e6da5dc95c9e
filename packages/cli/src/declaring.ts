/** What the declarations of several commands share. */
import { Option } from 'commander';

export function zooKeeperOption(): Option {
  return new Option(
    '-z, --zookeeper <address>',
    'host:port,host:port/root (default: METAQ_ZOOKEEPER, or 127.0.0.1:2181)',
  );
}

export function examples(...lines: string[]): string {
  return ['\nExamples:', ...lines].join('\n  ');
}
