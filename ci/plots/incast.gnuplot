# Its arguments are two files of lines: the senders or the loss, then each mode's goodput.
set terminal svg size 900,360 font "sans,13" background "white"
set multiplot layout 1,2
set ylabel "Goodput, as a share of the link"
set yrange [0:1]
set grid
set key left bottom
set style data linespoints
modes = "write read dcqcn tid"

set logscale x 2
set xlabel "Senders, with no random loss"
plot for [mode = 1:4] ARG1 using 1:mode + 1 title word(modes, mode) linewidth 2 pointtype 2 * mode + 3

set logscale x 10
set xlabel "Random loss each way in percent, with one sender"
plot for [mode = 1:4] ARG2 using ($1 * 100):mode + 1 title word(modes, mode) linewidth 2 pointtype 2 * mode + 3
unset multiplot
