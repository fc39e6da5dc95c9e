import { checkStartable, describeConfig, formatIni, loadConfig, type Overrides } from '@metaq/broker/config';
import { stderrLogger } from '@metaq/common/client';
import { messageOf } from '@metaq/common/protocol';
import { print, tell } from '../terminal.ts';

interface CheckOptions {
  set?: Overrides;
  json?: boolean;
}

export async function checkConfig(file: string, { set, json }: CheckOptions): Promise<void> {
  const config = await loadConfig(file, set);
  const settings = describeConfig(config);
  const ignored = config.ignored.length > 0 ? `\n; These have no effect: ${config.ignored.join(', ')}` : '';
  print(json ? JSON.stringify(settings, undefined, 2) : (formatIni(settings) + ignored).trimEnd());
  try {
    checkStartable(config);
    if (config.tls || config.users.size > 0)
      await (await import('@metaq/broker')).Security.load(config, stderrLogger);
  } catch (error) {
    tell(`The file is valid, but a broker would refuse it. ${messageOf(error)}`);
  }
}
