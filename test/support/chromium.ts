import { QUIET_INSTALL, systemProgram } from './system-program.ts';

export const CHROMIUM = systemProgram(
  'Chromium',
  ['chromium', 'chromium-browser', 'google-chrome', 'Google Chrome'],
  { apt: [`${QUIET_INSTALL} chromium`], brew: '--cask google-chrome' },
  () => ['/Applications/Google Chrome.app/Contents/MacOS'],
);
